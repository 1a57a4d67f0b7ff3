"""Driftline: relay, shadow, compare, report. docs/architecture.md follows one request through it."""
