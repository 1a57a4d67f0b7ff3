"""A model's own files: its vocabulary, chat template and sampling defaults."""
