"""Design studies: policies that choose whole sequences of experiments, and their scores."""
