"""Experiment design for a scientist's own model and data."""
