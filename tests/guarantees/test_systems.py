"""The shipped adapters with their real libraries, which are installed under build/releases."""

import os

import pytest

from tests.guarantees.table import WORKERS
from tests.guarantees.test_workers import story
from tests.support import ROOT, duraspec, environment
from tests.support.databases import server_url
from tests.support.transports import REDIS

APP = """
import celery

app = celery.Celery(broker={broker!r}, backend="rpc://")


@app.task
def careless(): ...


@app.task(acks_late=True, reject_on_worker_lost=True)
def careful(): ...
"""


def run(column, *arguments, cwd=ROOT, **variables):
    (release := WORKERS[column]).install()
    return duraspec(*arguments, cwd=cwd, env={"PYTHONPATH": release.packages_path, **variables})


@pytest.mark.parametrize(("task", "status"), [("careless", 1), ("careful", 0)])
def test_a_celery_user_learns_whether_a_task_can_be_lost(task, status, tmp_path):
    (tmp_path / "shop.py").write_text(APP.format(broker=REDIS))
    saved = story(tmp_path, "no_loss_on_crash", "crash")
    settings = ("--set", "app=shop", "--set", f"task=shop.{task}", "--set", "patience=5")
    done = run("Celery/Redis", "replay", saved, "--workers", "celery", *settings, cwd=tmp_path)
    assert done.returncode == status, done.stdout + done.stderr
    assert ("the job never runs again" in done.stdout) == bool(status)


def test_a_celery_app_whose_broker_is_elsewhere_is_left_alone(tmp_path):
    (tmp_path / "shop.py").write_text(APP.format(broker="redis://broker.invalid"))
    done = run("Celery/Redis", "conform", "--workers", "celery", "--set", "app=shop", cwd=tmp_path)
    assert (done.returncode, "not on this machine" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("column", ["RQ", "dramatiq", "BullMQ", "procrastinate"])
def test_a_failure_is_retried_as_the_adapter_declares(column, tmp_path):
    broker = server_url("postgresql") if column == "procrastinate" else REDIS
    saved = story(tmp_path, "bounded_attempts", "errors")
    settings = ("--set", f"broker={broker}", "--set", "patience=5")
    done = run(column, "replay", saved, *WORKERS[column].words, *settings)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_adapter_for_rq_in_the_manual(tmp_path):
    page = (ROOT / "docs/checking/real-workers.md").read_text("utf-8")
    (tmp_path / "mine.py").write_text(page.partition("```py\n")[2].partition("```")[0])
    (tmp_path / "rq").write_text('#!/bin/sh\nexec python -c "import rq.cli as c; c.main()" "$@"')
    (tmp_path / "rq").chmod(0o755)
    saved = story(tmp_path, "no_loss_at_enqueue", "drop_request", "enqueue")
    path = f"{tmp_path}{os.pathsep}{environment()['PATH']}"
    done = run("RQ", "replay", saved, "--python", "mine:Adapter", cwd=tmp_path, PATH=path)
    assert done.returncode == 0, done.stdout + done.stderr
