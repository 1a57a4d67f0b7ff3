"""Reading the files that people have. A bad row is named by its line."""
