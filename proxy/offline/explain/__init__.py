"""`driftline explain`."""
