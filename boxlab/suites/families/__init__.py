"""Worlds whose form is drawn from a prior, and what an observer who knows that prior believes."""

DRAWN = "drawn"  # the id of their one problem, which is another at each seed
