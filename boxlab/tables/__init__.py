"""Users' tables, and the search for models of them."""
