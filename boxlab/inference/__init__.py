"""Posteriors: sequential Monte Carlo, and the model average."""
