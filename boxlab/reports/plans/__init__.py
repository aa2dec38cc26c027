"""The plan for a whole study: as text, as JSON and as a page."""
