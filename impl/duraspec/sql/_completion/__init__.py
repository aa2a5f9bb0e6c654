"""Completions in SQL."""

from duraspec.sql._completion._completions import CompletionLease, Completions

__all__ = ["CompletionLease", "Completions"]
