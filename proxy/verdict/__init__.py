"""From evidence to verdicts: sequential tests, and the cause behind an alarm. No I/O."""
