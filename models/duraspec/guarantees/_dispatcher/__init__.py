"""Dispatchers, which push messages to a receiver."""
