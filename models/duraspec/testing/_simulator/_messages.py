"""What stands around each send of the worker: a message's faults, and its part of the story."""

from collections.abc import Awaitable, Callable

from duraspec._internal.clock import Clock
from duraspec._internal.stepping import DELAYED
from duraspec.outbox import Acknowledged, Outcome, Refused, Retryable, Unknown
from duraspec.participant import Answer
from duraspec.saga import TimerState
from duraspec.sql import Outbox, Sagas
from duraspec.testing._simulator._glances import Glances
from duraspec.testing._simulator._http import Network
from duraspec.testing._simulator._injector import Crash, Injector, is_a_failed_test
from duraspec.testing._simulator._plans import Choice
from duraspec.testing._simulator._story import shown, shown_error, shown_time
from duraspec.workers import CommandReceiver, Message, ResultReceiver

_DELAY_MS = 60_000


class Messages:
    """The hook around each send, and the observer of the handler that it reaches."""

    def __init__(
        self, injector: Injector, clock: Clock, network: Network, glances: Glances
    ) -> None:
        self.http_transport = network
        self.sagas: list[Sagas] = []
        self.last_error: BaseException | None = None
        """The last that the user's code raised, which is likely to explain a failed run."""
        self.last_sent: str | None = None
        """The message of this step, if a crash after its settlement would be a new run."""
        self._has_answered = False
        self._injector, self._clock, self._glances = injector, clock, glances

    async def around(
        self, outbox: Outbox, message: Message, send: Callable[[Message], Awaitable[Outcome]]
    ) -> Outcome:
        injector, subject = self._injector, _described(message)
        with injector.exposing(message.destination):
            again = f" (attempt {message.attempt})" if message.attempt > 1 else ""
            injector.tell_start(f"{message.destination} is sent {subject}{again}")
            if injector.choose("message", Choice.DELAYED):
                wait = self._delay(outbox, message)
                injector.tell(f"{subject} is held up for {shown_time(wait)}", fault=Choice.DELAYED)
                return Retryable(DELAYED, retry_after_ms=wait)
            injector.may_crash("message.before", f"just before it sends {subject}")
            self.last_sent, self._has_answered = subject, False
            transport = getattr(send, "__self__", None)
            injector.is_behind_an_inbox = type(transport) in (CommandReceiver, ResultReceiver)
            try:
                outcome = await send(message)
            except BaseException as error:
                self.raised(error)
                raise
            injector.require_alive()
            if not isinstance(outcome, Acknowledged):
                injector.tell(_not_acknowledged(outcome))
                return outcome
            if injector.is_behind_an_inbox:
                self.last_sent = None  # The crash after its commit forgets just as much.
            if message.kind == "saga.command" and not self._has_answered:
                injector.tell("needs no handler")
            if self._loses_acknowledgement(outbox, message):
                text = f"the acknowledgement of {subject} is lost, so it will come again"
                injector.tell(text, fault=Choice.DUPLICATED)
                return Unknown("the simulation lost the acknowledgement")
            return outcome

    def answered(self, answer: Answer) -> None:
        self._has_answered = True
        details = [answer.terminal_status, answer.code]
        text = " ".join(["answers", answer.type.value, *(str(each) for each in details if each)])
        self._injector.tell(f"{text} {shown(answer.output.value)}" if answer.output else text)

    def raised(self, error: BaseException) -> None:
        injector = self._injector
        if isinstance(error, Crash) or error is self.last_error or not injector.is_exposed:
            return
        if is_a_failed_test(error) and (
            not injector.is_dead or isinstance(error, KeyboardInterrupt)
        ):
            injector.fail(f"an assertion in {injector.actor} failed", error)
        elif not injector.is_dead:
            self.last_error = error
            injector.tell(f"raises {shown_error(error)}")

    def mistake(self, error: Exception) -> None:
        if not self._injector.is_dead:
            self._injector.fail(f"{self._injector.actor} broke a rule", error)

    def _loses_acknowledgement(self, outbox: Outbox, message: Message) -> bool:
        """Only a message that would be sent again can be duplicated."""
        if self._injector.schedule is None:
            return False
        is_absorbed = self._injector.is_behind_an_inbox
        return self._glances.would_repeat(outbox, message) and bool(
            self._injector.choose("message.ack", Choice.DUPLICATED, is_absorbed=is_absorbed)
        )

    def _delay(self, outbox: Outbox, message: Message) -> int:
        """A saga's command waits until just after its time-out, so that what follows overtakes."""
        sagas = next((each for each in self.sagas if each.outbox.name == outbox.name), None)
        if sagas is None or message.kind != "saga.command":
            return _DELAY_MS
        command = message.payload
        timeouts = [
            timer.due_at + 1 - self._clock.now()
            for timer in sagas.get(command["saga_id"]).timers
            if (timer.step, timer.attempt) == (command["step"], command["attempt"])
            and timer.state is TimerState.PENDING
            and timer.kind == f"{command['phase']}_timeout".replace("execute", "step")
        ]
        return max(1, min(timeouts, default=_DELAY_MS))


def _described(message: Message) -> str:
    payload = message.payload
    try:
        if message.kind == "saga.command":
            return f"'{payload['phase']} {payload['step']}' of {saga_mark(payload['saga_id'])}"
        if message.kind == "saga.result":
            command = f"'{payload['phase']} {payload['step']}'"
            return f"the result of {command} of {saga_mark(payload['saga_id'])}"
    except (KeyError, TypeError):
        pass  # The user's own message, which only shares the kind.
    return f"{message.kind} {shown(payload)}"


def saga_mark(saga_id: str) -> str:
    """Stands for a saga until its business key is looked up, which only a failed run needs."""
    return f"<saga {saga_id}>"


def _not_acknowledged(outcome: object) -> str:
    if not isinstance(outcome, Retryable | Refused | Unknown):
        return f"returns {shown(outcome)}, which is no outcome and so counts as an unknown one"
    words = {Retryable: "failed, and may be tried again", Refused: "was refused"}
    reason = f" ({outcome.message})" if outcome.message else ""
    return f"the send {words.get(type(outcome), 'has an unknown outcome')}{reason}"
