"""Estimators of expected information gain."""
