"""The worker: parses exchanges, normalizes their parameters and asks the references."""
