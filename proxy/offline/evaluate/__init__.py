"""`driftline eval`."""
