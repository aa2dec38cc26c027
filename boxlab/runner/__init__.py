"""Configs, the episode loop, records and scores."""
