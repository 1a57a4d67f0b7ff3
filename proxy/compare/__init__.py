"""Facts from two engines in, figures out. No I/O."""
