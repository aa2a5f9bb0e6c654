"""Playing a sequence of moves against a queue."""

from collections.abc import Callable, Collection, Iterable

from duraspec.guarantees import _catalog as names
from duraspec.guarantees._examination import AdapterFaultError, Client
from duraspec.guarantees._queue import _claiming, _enqueuing, _settling
from duraspec.guarantees._queue._jobs import Traits
from duraspec.guarantees._queue._moves import (
    Cancel,
    Claim,
    Enqueue,
    Heartbeat,
    Lapse,
    Linger,
    Move,
    Race,
    Settle,
)
from duraspec.guarantees._queue._scene import Derailed, Scene

Script = Callable[[Scene], Iterable[Move]]
"""It may look at the scene between its moves."""


def play(client: Client, traits: Traits, script: Script, avoided: Collection[str] = ()) -> Scene:
    scene = Scene(client, traits)
    try:
        client("reset")
        for move in script(scene):
            if _can_be_made(scene, move) and _probed_by(scene, move) not in avoided:
                scene.moves.append(move)
                _make(scene, move)
    except Derailed:
        pass
    except AdapterFaultError as fault:
        scene.trial.fault = f"{fault}, after: {scene.story() or 'nothing'}"
    return scene


def _make(scene: Scene, move: Move) -> None:
    match move:
        case Enqueue():
            _enqueuing.enqueue(scene, move)
        case Cancel():
            _enqueuing.cancel(scene, move)
        case Claim():
            _claiming.claim(scene, move)
        case Race():
            _claiming.race(scene, move)
        case Lapse():
            _claiming.lapse(scene)
        case Linger():
            _claiming.linger(scene)
        case Settle():
            _settling.settle(scene, move)
        case Heartbeat():
            _settling.heartbeat(scene, move)


def _can_be_made(scene: Scene, move: Move) -> bool:
    lacks = scene.traits.lacks
    if move.type in lacks:
        return False
    match move:
        case Enqueue(key=str()):
            # Systems differ on whether a finished job's key is free.
            first = _enqueuing.first_with_key(scene, move.key)
            is_over = first is not None and (first.is_finished or first.may_be_cancelled)
            return "enqueue_once" not in lacks and not is_over and move.commit is None
        case Enqueue(commit=bool()):
            return "enqueue_in_transaction" not in lacks
        case Race():
            return not any(job.is_awkward for job in scene.jobs.values())
        case Settle():
            return move.worker in scene.holders and move.outcome not in lacks
        case Heartbeat():
            # A late one may or may not revive the lease, and nothing would show which.
            holder = scene.holders.get(move.worker)
            return holder is not None and (holder.job.is_finished or not holder.job.has_lapsed)
        case Cancel():
            return scene.jobs.get(move.job) in scene.visible_jobs
    return True


def _probed_by(scene: Scene, move: Move) -> str | None:
    """The guarantee that the move is only there to test."""
    match move:
        case Enqueue() if first := _enqueuing.first_with_key(scene, move.key):
            return _enqueuing.guarantee_of_key(first)
        case Enqueue(commit=bool()):
            return names.TRANSACTIONAL_ENQUEUE
        case Settle() if scene.holders[move.worker].is_stale:
            return _settling.STALE[move.outcome]
        case Settle() if scene.holders[move.worker].job.is_finished:
            return names.FINISHED_STAYS_FINISHED
        case Settle(error=str()):
            return names.ERROR_TEXTS_SURVIVE
        case Heartbeat():
            is_stale = scene.holders[move.worker].is_stale
            return names.STALE_HEARTBEAT if is_stale else names.HEARTBEAT_KEEPS_LEASE
        case Cancel():
            return names.CANCEL_STOPS
        case Race():
            return names.ONE_HOLDER
    return None
