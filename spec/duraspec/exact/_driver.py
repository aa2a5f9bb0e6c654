"""The skeleton that all four kinds share, in the order in which an invocation passes it.

Open the record, note the time, prepare, store the start, submit, resolve, conclude. Nothing here
does I/O: a state names the call that it waits for, and `advance` takes the reply.
"""

from collections.abc import Callable

from duraspec.core import Malformed, replace
from duraspec.exact import _index, _session
from duraspec.exact._append import AppendRequest
from duraspec.exact._calls import (
    Clock,
    CompareAndSwap,
    Error,
    Load,
    Lookup,
    Observe,
    Prepare,
    Reply,
    time_in,
)
from duraspec.exact._commands import (
    ClockObserved,
    Prepared,
    SubmissionObserved,
    SubmissionStarted,
    Terminal,
    Transition,
)
from duraspec.exact._data import Disposition, Outcome
from duraspec.exact._index import FoundIndex, IndexRequest
from duraspec.exact._invocation import (
    DriverState,
    Finished,
    Invocation,
    Opening,
    Run,
    Stage,
    Waiting,
)
from duraspec.exact._record import Phase, Record
from duraspec.exact._results import AppendResult, IndexResult, Observation, Result, ending_of
from duraspec.exact._session import Asking, Failed, Progress, Session
from duraspec.exact._step import may_start


def start(invocation: Invocation) -> DriverState:
    """Begin an invocation. Until the state is `Finished`, perform its `call` and `advance`."""
    if not invocation.request.is_valid():
        return Finished(None, Error.INVALID_INPUT, None)
    opening = _session.begin_opening(invocation.intent, invocation.options)
    return _open(invocation, opening, bool(invocation.options.cancelled))


def advance(state: Opening | Waiting, reply: Reply) -> DriverState:
    """The state after the reply to `state.call`."""
    if isinstance(state, Opening):
        opening = _session.continue_opening(state.invocation.intent, state.call, reply)
        return _open(state.invocation, opening, state.cancelled or bool(reply.cancel))
    run = state.run
    if reply.cancel:
        run = replace(run, session=replace(run.session, cancelled=True))
    if state.write is not None and isinstance(state.call, Clock | CompareAndSwap):
        progress = _session.continue_writing(run.session, state.write, state.call, reply)
        return _follow_write(run, progress, state.stage, state.result)
    return _ON_REPLY[state.stage](run, reply, state.result)


def _open(
    invocation: Invocation, opening: Record | Load | CompareAndSwap | Error, cancelled: bool
) -> DriverState:
    if isinstance(opening, Error):
        return Finished(None, opening, None)
    if not isinstance(opening, Record):
        return Opening(invocation, opening, cancelled)
    run = Run(invocation.request, Session(invocation.options, opening, cancelled))
    return _stored_result(run) or Waiting(run, Stage.READING_CLOCK, Clock())


def _on_clock(run: Run, reply: Reply, _result: object) -> DriverState:
    now = time_in(reply)
    if now is None:
        return _fail(run, Error.CLOCK_UNAVAILABLE)
    run, time = replace(run, now=now), run.record.last_observed_unix_millis
    unsent = run.record.phase is Phase.INITIALIZED or may_start(run.record)
    if unsent and (time is None or now > time):
        return _write(run, ClockObserved(now), Stage.STORING_TIME)
    return _check_clock(run)


def _check_clock(run: Run) -> DriverState:
    time = run.record.last_observed_unix_millis
    if time is not None and run.now < time:
        return _status(run, Outcome.CLOCK_REGRESSION)
    if run.record.preparation is not None:
        return _start_submission(run)
    if isinstance(run.request, IndexRequest) and run.has_budget:
        return Waiting(run, Stage.LOOKING_UP, Lookup(run.call_deadline))
    return _prepare(run)


def _on_lookup(run: Run, reply: Reply, _result: object) -> DriverState:
    if reply.error == "not_found":
        return _prepare(run)
    if reply.error is not None:
        return _fail(run, Error.CALL_FAILED)
    if not (isinstance(run.request, IndexRequest) and isinstance(reply.value, FoundIndex)):
        return _fail(run, Error.AUTHORITY_SHAPE)
    return _close(run, _index.judge_existing(run.request, reply.value))


def _prepare(run: Run) -> DriverState:
    if run.is_late:
        return _close(run, run.request.status(Outcome.EFFECT_DEADLINE_EXPIRED, run.record))
    return Waiting(run, Stage.PREPARING, Prepare(run.call_deadline))


def _on_prepare(run: Run, reply: Reply, _result: object) -> DriverState:
    if reply.error is not None:
        return _fail(run, Error.CALL_FAILED)
    preparation = run.request.read_prepare(reply.value)
    if preparation is None:
        return _fail(run, Error.AUTHORITY_SHAPE)
    return _write(run, Prepared(preparation), Stage.STORING_PREPARATION)


def _start_submission(run: Run) -> DriverState:
    if not run.is_late and may_start(run.record):
        return _write(run, SubmissionStarted(), Stage.STORING_START)
    return _resolve(run)


def _submit(run: Run, stage: Stage = Stage.SUBMITTING) -> DriverState:
    return Waiting(run, stage, run.request.submit(run.record, run.call_deadline))


def _on_submit(run: Run, reply: Reply, _result: object) -> DriverState:
    if reply.error is not None:
        disposition = reply.disposition or Disposition.INDETERMINATE
        return _write(run, SubmissionObserved(disposition), Stage.STORING_FAILURE)
    reading = run.request.read_submit(reply.value, run.record)
    if reading is None:
        return _fail(run, Error.AUTHORITY_SHAPE)
    if reading.disposition is None:
        return _conclude(run, reading.result)
    observed = SubmissionObserved(reading.disposition)
    return _write(run, observed, Stage.STORING_ANSWER, reading.result)


def _resolve(run: Run, stage: Stage = Stage.RESOLVING) -> DriverState:
    if not run.has_budget:
        return _status(run, Outcome.INDETERMINATE)
    return Waiting(run, stage, run.request.resolve(run.record, run.call_deadline))


def _on_resolve(run: Run, reply: Reply, _result: object, *, may_replay: bool = True) -> DriverState:
    if reply.error is not None:
        return _status(run, Outcome.INDETERMINATE)
    reading = run.request.read_resolve(reply.value, run.record)
    if reading is None or reading.disposition is None:
        return _fail(run, Error.AUTHORITY_SHAPE)
    result = reading.result
    if may_replay and _index.needs_replay(result, run.record, run.now):
        return _submit(run, Stage.REPLAYING)
    return _write(run, SubmissionObserved(reading.disposition), Stage.STORING_RESOLUTION, result)


def _on_replay(run: Run, reply: Reply, _result: object) -> DriverState:
    if reply.error is not None:
        return _status(run, _index.outcome_of_failed_replay(reply.disposition))
    if run.request.read_submit(reply.value, run.record) is None:
        return _fail(run, Error.AUTHORITY_SHAPE)
    return _resolve(run, Stage.RESOLVING_AGAIN)


def _on_second_resolve(run: Run, reply: Reply, result: object) -> DriverState:
    return _on_resolve(run, reply, result, may_replay=False)


def _conclude(run: Run, result: Result | None) -> DriverState:
    """Without a result, ask. A success gets its kind's last check, if there is one."""
    observing = isinstance(run.request, AppendRequest) and run.request.observe_committed
    match result:
        case None:
            return _resolve(run)
        case IndexResult(Outcome.RESOLVED, resource=resource):
            lookup = Lookup(run.call_deadline, resource.incarnation if resource else None)
            return Waiting(run, Stage.CHECKING_INDEX, lookup, result)
        case AppendResult(Outcome.APPLIED | Outcome.RESOLVED) if observing:
            return _observe_next(run, result)
    return _close(run, result)


def _on_index_check(run: Run, reply: Reply, result: Result | None) -> DriverState:
    assert isinstance(run.request, IndexRequest)
    assert isinstance(result, IndexResult)
    if reply.error is not None:
        return _close(run, replace(result, outcome=Outcome.INDETERMINATE))
    if not isinstance(reply.value, FoundIndex):
        return _fail(run, Error.AUTHORITY_SHAPE)
    return _close(run, _index.judge_created(run.request, result, reply.value))


def _observe_next(run: Run, result: AppendResult) -> DriverState:
    seen = result.visibility or ()
    if len(seen) == len(result.items):
        visible = all(each.state == "visible" for each in seen)
        return _close(run, result if visible else replace(result, outcome=Outcome.INDETERMINATE))
    locator = result.items[len(seen)].locator
    if locator is None:
        return _fail(run, Error.AUTHORITY_SHAPE)
    return Waiting(run, Stage.OBSERVING, Observe(run.call_deadline, locator), result)


def _on_observation(run: Run, reply: Reply, result: Result | None) -> DriverState:
    assert isinstance(result, AppendResult)
    if reply.error is not None:
        return _close(run, replace(result, outcome=Outcome.INDETERMINATE))
    if not isinstance(reply.value, Observation):
        return _fail(run, Error.AUTHORITY_SHAPE)
    return _observe_next(run, replace(result, visibility=(*(result.visibility or ()), reply.value)))


def _close(run: Run, result: Result) -> DriverState:
    """An open outcome is only returned, whichever call it came from."""
    if result.outcome.is_terminal:
        return _write(run, Terminal(ending_of(result)), Stage.STORING_TERMINAL)
    return Finished(result, None, run.record)


def _write(
    run: Run, transition: Transition, stage: Stage, result: Result | None = None
) -> DriverState:
    return _follow_write(run, _session.begin_writing(run.session, transition), stage, result)


def _follow_write(run: Run, progress: Progress, stage: Stage, result: Result | None) -> DriverState:
    run = Run(run.request, progress.session, run.now)
    if isinstance(progress, Asking):
        return Waiting(run, stage, progress.call, result, progress.write)
    if isinstance(progress, Failed):
        return _fail(run, progress.error)
    return _stored_result(run) or _after_write(run, stage, progress.written, result)


def _after_write(run: Run, stage: Stage, written: bool, result: Result | None) -> DriverState:
    unsent = run.record.submission_disposition is Disposition.NOT_SUBMITTED
    match stage:
        case Stage.STORING_TIME:
            return _check_clock(run)
        case Stage.STORING_PREPARATION:
            return _start_submission(run)
        case Stage.STORING_START:
            return _submit(run) if written else _resolve(run)
        case Stage.STORING_FAILURE:
            return _status(run, Outcome.NOT_SUBMITTED) if unsent else _resolve(run)
        case Stage.STORING_ANSWER:
            return _conclude(run, result) if written else _resolve(run)
        case Stage.STORING_RESOLUTION:
            return _conclude(run, result)
    return _status(run, Outcome.INDETERMINATE)  # an expiry that a preparation overtook


def _stored_result(run: Run) -> Finished | None:
    """The first terminal wins, whoever wrote it."""
    ending = run.record.terminal
    if ending is None or isinstance(ending.result, Malformed):
        return None
    return Finished(ending.result, None, run.record)


def _status(run: Run, outcome: Outcome) -> Finished:
    return Finished(run.request.status(outcome, run.record), None, run.record)


def _fail(run: Run, error: Error) -> Finished:
    return Finished(None, error, run.record)


_ON_REPLY: dict[Stage, Callable[[Run, Reply, Result | None], DriverState]] = {
    Stage.READING_CLOCK: _on_clock,
    Stage.LOOKING_UP: _on_lookup,
    Stage.PREPARING: _on_prepare,
    Stage.SUBMITTING: _on_submit,
    Stage.RESOLVING: _on_resolve,
    Stage.REPLAYING: _on_replay,
    Stage.RESOLVING_AGAIN: _on_second_resolve,
    Stage.CHECKING_INDEX: _on_index_check,
    Stage.OBSERVING: _on_observation,
}
