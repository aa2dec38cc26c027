"""Expected information gain, and the search for the experiments that have the most."""
