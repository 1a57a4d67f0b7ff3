"""The bundled transformers engine and its HTTP server. The only home of torch."""
