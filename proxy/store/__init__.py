"""What is kept on disk: SQLite, under `--data-dir`. docs/store.md gives the format."""
