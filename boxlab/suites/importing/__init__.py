"""Other systems' results, read into records and scored again."""
