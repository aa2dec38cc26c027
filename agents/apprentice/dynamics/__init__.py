"""The search for systems of differential equations, which needs no language model."""
