"""What an engine is: how to read it, ask it and, for the bundled one, be it."""
