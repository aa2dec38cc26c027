"""PyMC models, translated so that the engine sees their structure."""
