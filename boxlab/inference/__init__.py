"""Posteriors and expected information gain, in JAX."""
