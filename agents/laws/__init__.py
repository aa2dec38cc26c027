"""Agents that look for a hidden law."""
