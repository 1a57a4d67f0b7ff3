"""OpenAI's Responses API, read as the chat that it stands for. Nothing is ever sent in this format."""
