"""Agents that read and write text: language models, and a person at the terminal."""
