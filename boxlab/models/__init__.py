"""Users' model files, in NumPyro or PyMC, as worlds."""
