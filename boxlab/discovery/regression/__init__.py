"""Regressions that are stated once, as expressions, then fitted in NumPy or written as PyMC."""
