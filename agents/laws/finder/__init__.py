"""An agent that finds laws by planned experiments and exact search, with no language model."""
