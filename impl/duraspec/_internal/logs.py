"""Logging what happens again and again."""

from collections.abc import Callable, Hashable
from functools import lru_cache

from duraspec._internal.clock import current_clock


def once_a_minute(write: Callable[..., None], text: str, *arguments: Hashable) -> None:
    """Call a logger's method, unless it got the same message in this minute."""
    _once(current_clock().now() // 60_000, write, text, *arguments)


@lru_cache(maxsize=10_000)
def _once(_minute: int, write: Callable[..., None], text: str, *arguments: Hashable) -> None:
    write(text, *arguments)
