"""Long-lived subprocesses that speak JSON."""
