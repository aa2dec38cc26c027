"""Child processes: workers that speak JSON, and the sandbox."""
