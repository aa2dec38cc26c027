"""The built-in proposer: a search through a grammar of regression models."""
