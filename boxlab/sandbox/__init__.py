"""Confinement for code that a model or a data set supplies."""
