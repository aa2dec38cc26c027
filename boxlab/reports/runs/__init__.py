"""Reports on records of any family: frames, tables, figures and the page."""
