"""The queue of a fleet, on Redis Streams. docs/scaling.md has its keys, limits and accounting."""
