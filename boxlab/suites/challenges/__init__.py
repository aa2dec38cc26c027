"""Research challenges in CritPt's format: reading, grading and submitting them."""
