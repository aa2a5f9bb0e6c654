"""Queues, whose workers claim jobs."""
