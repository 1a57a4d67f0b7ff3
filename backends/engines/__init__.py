"""One file an engine: its dialect as data, and only the code that differs."""
