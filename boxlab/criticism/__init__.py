"""Model criticism: calibrated predictive checks."""
