"""One file a stage. Each check gives a `Reading`, or none where it does not apply."""
