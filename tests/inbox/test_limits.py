"""The inbox at the end of time."""

from duraspec.core import MAX_SAFE_INTEGER
from duraspec.inbox import Accept, step


def test_an_id_may_expire_at_the_last_instant_and_no_later():
    def accepted(now):
        return step(None, Accept(now=now, message_id="m", retention_ms=1))

    assert accepted(MAX_SAFE_INTEGER - 1).state.entries[0].expires_at == MAX_SAFE_INTEGER
    assert accepted(MAX_SAFE_INTEGER).reason == "time_overflow"
