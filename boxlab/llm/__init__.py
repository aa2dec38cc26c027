"""Language models: one client for every OpenAI-compatible endpoint."""
