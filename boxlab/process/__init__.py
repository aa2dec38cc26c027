"""Child processes: the one transport, workers that speak JSON over it, and the sandbox."""
