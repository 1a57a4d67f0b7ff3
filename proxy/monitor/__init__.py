"""Adds up what relays and workers report, and publishes it."""
