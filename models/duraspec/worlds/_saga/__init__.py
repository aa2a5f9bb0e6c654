"""The worlds of one saga."""
