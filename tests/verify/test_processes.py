"""The forks that all checkers share: order, errors, and that nothing is left behind."""

import multiprocessing
import os
import signal
import subprocess
import sys

import psutil
import pytest

from duraspec._internal.processes import ProcessLostError, side_by_side


def test_replies_come_in_order_although_the_first_ends_last():
    last_has_run = multiprocessing.Event()

    def work(number):
        if number == 0:
            last_has_run.wait()
        elif number == 5:
            last_has_run.set()
        return number, os.getpid()

    numbers, processes = zip(*side_by_side(work, range(6), 2), strict=True)
    assert numbers == tuple(range(6))
    assert len(set(processes) - {os.getpid()}) == 2


def test_the_first_error_in_order_is_raised_after_the_replies_before_it():
    replies = side_by_side(lambda text: int(text), ["1", "two", "three"], 3)
    assert next(replies) == 1
    with pytest.raises(ValueError, match="'two'"):
        next(replies)


def test_a_killed_process_is_an_error_and_no_hang():
    with pytest.raises(ProcessLostError, match="--processes 1"):
        list(side_by_side(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(2), 2))


BUSY = """
import os, sys, tempfile, time
from duraspec._internal.processes import side_by_side

def work(_):
    with tempfile.TemporaryDirectory(dir=sys.argv[1]):
        os.write(1, b"begun\\n")
        time.sleep(600)

try:
    list(side_by_side(work, range(9), 2))
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)]
)
def test_ctrl_c_or_a_killed_parent_leaves_no_process_file_or_traceback(tmp_path, send, number):
    with subprocess.Popen(
        [sys.executable, "-c", BUSY, tmp_path],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        assert parent.stdout.read(12) == b"begun\nbegun\n"
        assert len(psutil.Process(parent.pid).children()) == 2
        send(parent.pid, number)
        assert parent.communicate() == (b"", b"")  # The pipes end when every process has.
    assert not list(tmp_path.iterdir())
