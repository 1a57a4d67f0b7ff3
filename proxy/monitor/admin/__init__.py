"""What the admin port answers: metrics, the API and the page."""
