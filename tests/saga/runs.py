"""One saga on a clock, with its services and its operator played by the test."""

from datetime import timedelta
from itertools import pairwise

from duraspec import saga
from duraspec.core import replace
from duraspec.saga import Outcome, Policy, Step

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
PATIENT = Policy().patient()
PIVOT = Step("charge", compensation="non_compensable")
QUERIED = Step("charge", cancel_mode="resolve_only", resolution_budget=timedelta(hours=1))
RETRIED = Step("notify", compensation="retriable")
RETRIED_OUTSIDE = Step("notify", compensation="retriable", cancel_mode="resolve_only")
HELD = "manual_intervention"


class Run:
    """One saga on a clock. Every command that it sends is noted with its time."""

    def __init__(self, *steps, policy=PATIENT):
        self.now, self.state, self.policy, self.sent = 0, None, policy, []
        definition = saga.workflow("order", *steps)
        self.take(saga.Start(0, "s", "t", "k", definition, saga.TriggerKind.EVENT, "placed"))

    def take(self, command):
        result = saga.step(self.state, replace(command, policy=self.policy))
        self.state = result.state
        self.sent += [(self.now, each) for each in result.effects if each.type == "send_command"]

    def answer(self, status, position=-1):
        _, sent = self.sent[position]
        self.take(saga.Result(self.now, sent.step, sent.step, sent.phase, sent.attempt, status))

    def wait(self):
        timer = min((t for t in self.state.timers if t.state == "pending"), key=lambda t: t.due_at)
        self.now = timer.due_at
        self.take(saga.TimerFired(self.now, timer.kind, timer.step, timer.attempt))

    def until_held(self, answer=None):
        while self.state.status != HELD:
            unanswered = self.state.attempts[-1].status == "started"
            self.answer(answer) if answer and unanswered else self.wait()

    def operator(self, kind, **members):
        return kind(self.now, f"op-{self.state.version}", "ada", "ticket", (kind.type,), **members)

    @property
    def gaps(self):
        return [later - earlier for (earlier, _), (later, _) in pairwise(self.sent)]

    @property
    def phases(self):
        return [each.phase for _, each in self.sent]


def undoing(step, **options):
    """A run in which the step has succeeded, the next was rejected, and the undo was just sent."""
    run = Run(step, Step("ship"), **options)
    run.answer(Outcome.SUCCEEDED)
    run.answer(Outcome.REJECTED)
    return run
