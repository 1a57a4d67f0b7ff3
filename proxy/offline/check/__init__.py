"""`driftline check`."""
