"""`make pairs`: a release with a real bug beside the one that fixed it. Arguments choose pairs."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tests.support import DURASPEC, ROOT

FOLDER = Path(os.environ.get("DURASPEC_RELEASES", ROOT / "build" / "releases"))


@dataclass(frozen=True)
class Release:
    packages: str
    """For pip, or with an @ for npm."""
    arguments: str
    """Of `duraspec conform`."""

    @property
    def folder(self):
        name = self.packages.partition(" ")[0].replace("==", "-").replace("@", "-")
        return FOLDER.resolve() / name

    @property
    def packages_path(self):
        return sysconfig.get_path("purelib", vars={"base": self.folder})

    @property
    def words(self):
        return [each.format(folder=self.folder) for each in shlex.split(self.arguments)]

    def install(self):
        if not self.packages or (done := self.folder / "installed").exists():
            return
        if "@" in self.packages:
            command = ["npm", "install", "--silent", "--prefix", self.folder]
        else:
            venv.create(self.folder)
            command = [sys.executable, "-m", "pip", "--python", self.folder, "install", "--quiet"]
        subprocess.run([*command, *self.packages.split()], check=True)
        done.touch()

    def findings(self, name):
        """What was found for each guarantee. The stories are left in a file."""
        self.install()
        FOLDER.mkdir(parents=True, exist_ok=True)
        out = FOLDER / f"{name}.json"
        out.unlink(missing_ok=True)
        files = ["--json", out, "--save", FOLDER / name, "--timeout", "120"]
        with (FOLDER / f"{name}.txt").open("w") as text:
            command = [*DURASPEC, "conform", *self.words, *files]
            # Not the tests' environment: it holds back the cycle collector, and so Celery's bug.
            env = {**os.environ, "PYTHONPATH": self.packages_path}
            if subprocess.run(command, cwd=ROOT, env=env, stdout=text).returncode == 2:
                raise SystemExit(f"the run of {name} broke")
        (assessment,) = json.loads(out.read_text())["guarantees"]
        return {each["name"]: each["finding"] for each in assessment["results"]}


def bullmq(version):
    adapter = "node examples/queues/bullmq/adapter.mjs {folder}"
    return Release(f"bullmq@{version}", f"--exec '{adapter}' --effort 0")


def rq(version):
    return Release(f"rq=={version} redis==5.0.4", "--workers rq --effort 0")


def celery(version, kombu):
    packages = f"celery=={version} kombu=={kombu} redis==5.0.4"
    return Release(packages, "--workers celery --set task_acks_late=true --effort 0")


PAIRS = {
    "bullmq-2958": (bullmq("5.32.0"), bullmq("5.33.0"), "stale_failure"),
    "bullmq-3036": (bullmq("5.39.0"), bullmq("5.39.1"), "errors_survive_retries"),
    "bullmq-3236": (bullmq("5.49.2"), bullmq("5.50.0"), "reused_keys_deduplicate"),
    "bullmq-3911": (bullmq("5.80.6"), bullmq("5.80.7"), "crashes_end"),
    "rq-fetch": (rq("1.14.1"), rq("1.16.2"), "no_loss_at_fetch"),
    "celery-8091": (celery("5.3.6", "5.3.7"), celery("5.4.0", "5.4.0"), "resumes_after_outage"),
}
"""The buggy release, the fixed one, and the guarantee that the bug breaks."""


def is_told_apart(name):
    buggy, fixed, guarantee = PAIRS[name]
    with ThreadPoolExecutor() as pool:  # Real workers mostly wait.
        before, after = pool.map(
            Release.findings, (buggy, fixed), (f"{name}-buggy", f"{name}-fixed")
        )
    print(f"{name}: {guarantee} is {before[guarantee]}, then {after[guarantee]}", flush=True)
    if still := [each for each, finding in after.items() if finding == "broken"]:
        print(f"  broken on the fixed release: {', '.join(still)}", flush=True)
    return (before[guarantee], after[guarantee]) == ("broken", "holds")


if __name__ == "__main__":
    sys.exit(0 if all(list(map(is_told_apart, sys.argv[1:] or PAIRS))) else 1)
