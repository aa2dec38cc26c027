"""Worlds whose form is drawn from a prior, and what an observer who knows that prior believes."""
