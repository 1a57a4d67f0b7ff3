"""The only link between relays, workers and the monitor."""
