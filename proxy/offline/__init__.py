"""Commands that run to an end."""
