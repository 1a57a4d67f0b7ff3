"""One file an engine, named after it: its dialect as data, and only the code that differs."""
