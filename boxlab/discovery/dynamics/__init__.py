"""Systems of differential equations: their paths, evidence and posterior."""
