"""A handler that takes effect once for each message, however often the message comes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from inspect import iscoroutinefunction
from typing import TypeAlias

from duraspec._internal.clock import SYSTEM_CLOCK, clock_of
from duraspec.core import DuraspecError
from duraspec.outbox import Acknowledged, Outcome, Refused, Retryable, Unknown
from duraspec.sql import Inbox, InboxTransaction
from duraspec.workers import _options
from duraspec.workers._runtime import TRANSIENT_ERRORS, current_runtime, log
from duraspec.workers._threads import user_code
from duraspec.workers._transactions import Transactions
from duraspec.workers._transport import (
    ACKNOWLEDGED,
    DUPLICATE,
    Message,
    Transport,
    is_sound,
    report_raised,
)

InboxHandler: TypeAlias = Callable[
    [Message, InboxTransaction], Outcome | Awaitable[Outcome | None] | None
]

_UNAVAILABLE = Retryable("store_unavailable")
_ABORTED = Retryable("the send was aborted")


class _RollBackError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class InboxReceiver(Transport):
    """A transport that calls `handler(message, transaction)` until that has committed once.

    The handler's writes commit with the message's id. If it raises, they are rolled back and the
    message is retried. It may also return `Retryable` or `Refused`, which roll back too.
    """

    def __init__(self, inbox: Inbox, handler: InboxHandler) -> None:
        _options.require(inbox, Inbox, "inbox")
        if not callable(handler):
            raise DuraspecError(f"handler should be a function, not {type(handler).__name__}")
        self._inbox, self._database, self._handler = inbox, inbox.database, handler
        self._is_async = iscoroutinefunction(handler)
        is_simulated = clock_of(inbox.database) is not SYSTEM_CLOCK
        if self._is_async and not (inbox.database.engine.dialect.is_async or is_simulated):
            raise DuraspecError(
                "an async handler needs a database with an async driver, such as asyncpg"
            )
        self._transactions = Transactions(inbox.database)

    async def send(self, message: Message) -> Outcome:
        """Handle a message, unless it is a duplicate. The outcome is never `Unknown`."""
        store = user_code(self._handle, message)
        try:
            async with nullcontext() if current_runtime.get() else self._transactions.slot():
                return await self._transactions.run(store, needs_the_loop=self._is_async)
        except _RollBackError as error:
            return error.outcome
        except TRANSIENT_ERRORS as error:  # Even a commit in doubt is safe to repeat.
            log.warning("handling %r failed: %s", message.id, error)
            return _UNAVAILABLE
        except (Exception, SystemExit) as error:
            report_raised(error, "handling %r raised", message.id)
            return Retryable(f"handling raised {type(error).__name__}")
        except asyncio.CancelledError:
            if not message.aborted:
                raise
            return _ABORTED

    def is_outage(self, outcome: Outcome) -> bool:
        """Whether the inbox's database failed, and not the message."""
        return outcome == _UNAVAILABLE

    def _key(self, message: Message) -> str:
        """One event that is fanned out has the same id at each of its destinations."""
        return f"{len(message.destination)}:{message.destination}:{message.id}"

    def _handle(self, message: Message) -> Outcome:
        outcome: Outcome = ACKNOWLEDGED

        def judged(returned: object) -> object:
            nonlocal outcome
            if message.aborted:
                raise _RollBackError(_ABORTED)
            if isinstance(returned, Outcome) and not is_sound(returned):
                raise DuraspecError(f"the handler returned an invalid {type(returned).__name__}")
            if isinstance(returned, Retryable | Refused):
                raise _RollBackError(returned)
            if isinstance(returned, Unknown):
                raise _RollBackError(Retryable(returned.message))
            if isinstance(returned, Acknowledged):
                outcome = returned
            return returned

        def call(transaction: InboxTransaction) -> object:
            return judged(self._handler(message, transaction))

        async def call_async(transaction: InboxTransaction) -> object:
            return judged(await self._handler(message, transaction))  # type: ignore[misc]

        is_new = self._inbox.handle(self._key(message), call_async if self._is_async else call)
        return outcome if is_new else DUPLICATE
