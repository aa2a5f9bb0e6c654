"""Has Spin search `outbox.pml`, and compares its states and verdicts with our explorer's.

Then it gives the speed of each on that model.

python -m tests.spin    (needs spin and a C compiler)
"""

import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from duraspec import outbox
from duraspec.outbox import Leased, UnknownOutcomePolicy, _step
from duraspec.verify._search import explore
from duraspec.worlds import Property, explorations_of
from tests.support.planting import patched

MODEL = Path(__file__).with_name("outbox.pml")
SPIN_RUNS = 50
NAMES = re.findall(r"\w+", re.search(r"mtype = \{(.*?)\}", MODEL.read_text(), re.DOTALL)[1])
NUMBER = {name: len(NAMES) - at for at, name in enumerate(NAMES)}  # Spin counts down to 1.
HEARD = {
    type(None): "nothing",
    outbox.Acknowledged: "acknowledged",
    outbox.Retryable: "retryable",
    outbox.Refused: "rejected",
    outbox.Unknown: "unknown",
}
ASSERTIONS = {
    "operator_retries": lambda it: it.receiver.applied <= 1 + it.operator_retries,
    "acknowledged": lambda it: it.delivery.state != "acknowledged" or it.receiver.applied > 0,
}
"""By a word that is in the model's own assertion."""
lost, fence = _step._lost, _step._fence


def blind_retry(delivery, stage, command, failure):
    if isinstance(stage, outbox.Attempting):
        return _step._again(delivery, command, failure)
    return lost(delivery, stage, command, failure)


def no_token_check(delivery, command):
    if isinstance(delivery.stage, Leased):
        command = replace(command, attempt_token=delivery.stage.lease.attempt_token)
    return fence(delivery, command)


FAULTS = {
    "NO_FAULT": (),
    "BLIND_RETRY": ((_step, "_lost", blind_retry),),
    "NO_TOKEN_CHECK": ((_step, "_fence", no_token_check),),
}


@contextmanager
def verifier(policy, *definitions, optimised=False):
    """A function that runs the verifier which Spin generates, and returns its output."""
    with tempfile.TemporaryDirectory() as folder:

        def run(*command):
            options = {"cwd": folder, "capture_output": True, "text": True, "check": True}
            return subprocess.run(command, **options).stdout

        run("spin", f"-DPOLICY={policy.name}", *(f"-D{it}" for it in definitions), "-a", MODEL)
        run("cc", "-O2" if optimised else "-O0", "-DSAFETY", "-DNOREDUCE", "-o", "pan", "pan.c")
        yield partial(run, "./pan", "-c0", "-n", "-m10000", "-w16")


def by_spin(policy, fault):
    with verifier(policy, fault, "DUMP") as pan:
        output = pan()
    assert "max search depth too small" not in output
    rows = (tuple(map(int, it.split())) for it in re.findall(r"^state ([\d ]+)$", output, re.M))
    states = {(*row[:10], *sorted((row[10:13], row[13:]))) for row in rows}
    violated = " ".join(re.findall(r"assertion violated .*", output))
    return states, {word for word in ASSERTIONS if word in violated}


def with_the_models_assertions(sound, fault):
    world = sound.with_machine(patched(sound.machine, *FAULTS[fault]))
    world.liveness = ()
    world.properties = [
        Property(word, "", lambda step, holds=holds: holds(step.after))
        for word, holds in ASSERTIONS.items()
    ]
    return world


def by_our_explorer(sound, fault):
    world, states = with_the_models_assertions(sound, fault), set()

    def reduce(system, ghost):
        states.update([as_in_the_model(system)] if system else ())
        return sound.reduce(system, ghost)

    world.reduce = reduce
    found = explore(world)
    assert found.complete
    return states, ASSERTIONS.keys() & found.violations.keys()


def as_in_the_model(system):
    record, sweep = system.delivery, system.sweep

    def left(instant):
        return max(instant - system.now, 0)

    def available_in(delivery):
        return left(delivery.available_at) if delivery.state == "retry_scheduled" else 0

    lease = record.stage.lease if isinstance(record.stage, Leased) else None
    is_decided = sweep and sweep.read.generation == record.generation
    latest = f"token-{system.claims}"
    workers = (
        (NUMBER[it.phase], int(it.token == latest), NUMBER[HEARD[type(it.outcome)]])
        for it in system.workers
    )
    return (
        *(NUMBER[record.state], record.attempt, record.max_attempts, available_in(record)),
        *(
            (left(lease.visibility_expires_at), left(lease.attempt_deadline_at))
            if lease
            else (0, 0)
        ),
        NUMBER["decided" if is_decided else "overtaken" if sweep else "nothing"],
        available_in(sweep.expired) if is_decided else 0,
        *(system.receiver.applied, system.operator_retries, *sorted(workers)),
    )


def speeds(policy, sound):
    """Of the searches alone. Spin stores both orders of the two workers, and we store one."""
    with verifier(policy, optimised=True) as pan:
        began = children_cpu()
        outputs = [pan() for _ in range(SPIN_RUNS)]
        seconds = (children_cpu() - began) / SPIN_RUNS
    yield "Spin", int(re.search(r"(\d+) states, stored", outputs[0])[1]), seconds
    world = with_the_models_assertions(sound, "NO_FAULT")
    began = time.process_time()
    yield "duraspec", explore(world).states, time.process_time() - began


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    if not shutil.which("spin"):
        return "this needs the program spin, which is the Debian package of that name"
    agreed = True
    worlds = dict(zip(UnknownOutcomePolicy, explorations_of("outbox_system"), strict=True))
    runs = [(policy, "NO_FAULT") for policy in worlds]
    runs += [(UnknownOutcomePolicy.PARK, fault) for fault in FAULTS if fault != "NO_FAULT"]
    for policy, fault in runs:
        theirs, their_verdict = by_spin(policy, fault)
        ours, our_verdict = by_our_explorer(worlds[policy], fault)
        same = (theirs, their_verdict) == (ours, our_verdict)
        agreed &= same and bool(our_verdict) == (fault == "BLIND_RETRY")
        print(
            f"{policy}, {fault.lower()}: {'agree' if same else 'DISAGREE'}; "
            f"Spin has {len(theirs):,} states and {len(their_verdict)} violated assertions, "
            f"we have {len(ours):,} and {len(our_verdict)}",
            flush=True,
        )
    for name, states, seconds in speeds(*next(iter(worlds.items()))):
        print(f"{name}: {states:,} states in {seconds:.3f} CPU s, {states / seconds:,.0f} a second")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
