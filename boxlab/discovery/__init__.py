"""Finds models of a table: PyMC programs are fitted in a worker, scored and ranked."""
