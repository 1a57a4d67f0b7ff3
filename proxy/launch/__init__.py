"""Starts the roles and child engines as processes, and keeps them running."""
