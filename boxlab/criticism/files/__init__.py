"""A user's PyMC file and table, turned into the sample that a critic sees."""
