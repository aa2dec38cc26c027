"""Box's Apprentice: writes PyMC programs, fits them and ranks them."""
