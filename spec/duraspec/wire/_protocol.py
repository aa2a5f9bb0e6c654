"""The adapter protocol's version, and the schema of its messages."""

from typing import Any

from duraspec.core import Json
from duraspec.wire._codec import SCHEMA_DIALECT

PROTOCOL_VERSION = 1
"""The version of the adapter protocol."""


def protocol_schema() -> Json:
    """JSON Schema of every message, under `$defs`."""
    # Imported here, since the messages are slow to load and an application needs none of them.
    from pydantic.json_schema import models_json_schema

    from duraspec._internal.messages import REPLIES, REQUESTS, ErrorReply, UnsupportedReply

    messages: list[Any] = [*REQUESTS.values(), *REPLIES.values(), UnsupportedReply, ErrorReply]
    _, schema = models_json_schema([(each, "validation") for each in dict.fromkeys(messages)])
    return {"$schema": SCHEMA_DIALECT, "title": f"adapter protocol {PROTOCOL_VERSION}", **schema}
