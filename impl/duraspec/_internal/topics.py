"""What a database announces to idle workers: a kind of store, and perhaps which one."""

import zlib


def topic_of(kind: str, store: str) -> str:
    """A checksum stands for the name, which could be any text. A collision only costs a poll."""
    return f"{kind}:{zlib.crc32(store.encode())}"


def kind_of(topic: str) -> str:
    return topic.partition(":")[0]
