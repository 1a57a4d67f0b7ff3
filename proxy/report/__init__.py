"""Reports for people. Each is built once, as a document, and then drawn for a terminal or as HTML."""
