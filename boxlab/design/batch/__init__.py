"""Chooses the runs of a batch together, under its rules."""
