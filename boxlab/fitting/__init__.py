"""Fits PyMC programs to a data set in a worker process, and scores them."""
