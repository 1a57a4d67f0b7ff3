"""The one validated settings model, and where its values come from."""
