"""Run the real workers of the manual's table again. Arguments choose columns by their headings."""

import re
import sys

from tests.guarantees.releases import Release
from tests.support import ROOT

PAGE = ROOT / "docs/checking/systems.md"
_CELERY = "celery==5.7.0 kombu==5.7.0 redis==8.2.1"
_LATE = "--set task_acks_late=true --set task_reject_on_worker_lost=true"
_RABBITMQ = "--set broker=amqp://guest:guest@127.0.0.1:5672"
WORKERS = {
    "duraspec": Release("", "--workers duraspec"),
    "Celery/Redis": Release(_CELERY, f"--workers celery {_LATE}"),
    "Celery/RabbitMQ": Release(_CELERY, f"--workers celery {_LATE} {_RABBITMQ}"),
    "RQ": Release("rq==3.1.0 redis==8.2.1", "--workers rq"),
    "dramatiq": Release("dramatiq==2.2.1 redis==8.2.1", "--workers dramatiq"),
    "BullMQ": Release("bullmq@6.9.0 ioredis@5.9.2", "--workers bullmq --set project={folder}"),
    "procrastinate": Release("", "--workers procrastinate"),
}
"""Those without packages are in the tests' own environment."""
_WORDS = {"broken": "fails", "not_checkable": "–"}  # noqa: RUF001


def published(section, heading):
    """One column of the last table in a section of the page, by guarantee."""
    text = PAGE.read_text("utf-8").partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    table = text[text.index("| Guarantee |") :].partition("\n\n")[0]
    headings, _, *rows = (re.split(r" ?\| ?", line) for line in table.splitlines())
    (column,) = (at for at, each in enumerate(headings) if each.startswith(heading))
    return {row[1].strip("`"): row[column].replace("*", "") for row in rows}


def differences(section, heading, findings):
    words = {name: _WORDS.get(finding, finding) for name, finding in findings.items()}
    return [
        f"{name}: {words[name]}, where the manual says {cell}"
        for name, cell in published(section, heading).items()
        if words[name] not in cell.split(" or ")
    ]


def is_as_published(heading):
    findings = WORKERS[heading].findings(heading.replace("/", "-"))
    lines = differences("Real workers", heading, findings)
    print(f"{heading}:", *lines or ["as in the manual"], sep="\n  ", flush=True)
    return not lines


if __name__ == "__main__":
    sys.exit(0 if all(list(map(is_as_published, sys.argv[1:] or WORKERS))) else 1)
