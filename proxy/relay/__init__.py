"""The client's path. It copies bytes and never waits for anything behind it."""
