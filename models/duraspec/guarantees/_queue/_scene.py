"""One sequence as it unfolds: its jobs and workers, its story so far, and what it has broken."""

from collections.abc import Callable
from dataclasses import replace
from string import ascii_uppercase
from typing import NoReturn

from duraspec.core import Json
from duraspec.guarantees import _catalog as names
from duraspec.guarantees._examination import Breach, Client, Trial, quoted
from duraspec.guarantees._queue import _jobs as jobs
from duraspec.guarantees._queue._jobs import Holder, Job, Traits
from duraspec.guarantees._queue._moves import Move
from duraspec.guarantees._report import Step

Blame = Callable[[Job, str], tuple[str, str]]

_FIRST = "job 1"


class Derailed(BaseException):
    """After this, nothing can be expected of the jobs, so the sequence ends."""


class Scene:
    def __init__(self, client: Client, traits: Traits) -> None:
        self.client = client
        self.traits = traits
        self.trial: Trial[Move] = Trial()
        self.moves: list[Move] = []
        self.jobs: dict[int, Job] = {}
        self.holders: dict[int, Holder] = {}
        self.unwanted: dict[str, str | None] = {}
        """Payloads that must not come out, with the guarantee that would break, if any."""
        self.stale_moves: dict[int, str] = {}
        """By their position, with the guarantee that each has to keep."""
        self._steps: list[Step] = []
        self._names_given = 0

    @property
    def visible_jobs(self) -> list[Job]:
        """A deleted job's id may be used again, and then means the later job."""
        return list({job.id: job for job in self.jobs.values()}.values())

    def job_with(self, identifier: Json) -> Job | None:
        return next((job for job in self.visible_jobs if job.id == identifier), None)

    def new_job_name(self) -> str:
        self._names_given += 1
        return f"job {self._names_given}"

    def new_worker_name(self) -> str:
        rounds, letter = divmod(len(self.holders), len(ascii_uppercase))
        return f"{ascii_uppercase[letter]}{rounds or ''}"

    def tell(self, text: str) -> None:
        self._steps.append(Step(text))

    def tested(self, *guarantees: str) -> None:
        self.trial.occasions.update(guarantees)

    def observe(self, identifier: Json) -> tuple[str, str | None]:
        reply = self.client("observe", job=identifier)
        return reply["state"], reply.get("error_text")

    def look(
        self,
        subject: Job | None = None,
        states: frozenset[str] = frozenset(),
        blame: Blame = jobs.blame_for_straying,
    ) -> None:
        """Observe every job. The move's `subject` has to be in one of the `states`."""
        for job, state in self.survey():
            allowed = states if job is subject else jobs.unprompted_states(job, self.traits)
            if state not in allowed:
                name, problem = (blame if job is subject else jobs.blame_for_straying)(job, state)
                self.derail(name, f"{job.name} is {state}", problem)
            self.accept(job, state)

    def survey(self) -> list[tuple[Job, str]]:
        seen = []
        for job in self.visible_jobs:
            state, job.error = self.observe(job.id)
            seen.append((job, state))
        if self._steps:
            states = ", ".join(f"{job.name} is {state}" for job, state in seen)
            self._steps[-1] = replace(self._steps[-1], seen=states)
        return seen

    def accept(self, job: Job, state: str) -> None:
        if state in jobs.FINISHED and not job.is_finished and not job.may_be_cancelled:
            self.tested(names.NO_LOSS)
            if job.retries == self.traits.max_attempts:
                self.tested(names.BOUNDED_ATTEMPTS)
            if job.has_lapsed and job.lapses == job.attempts and jobs.is_spent(job, self.traits):
                self.tested(names.BOUNDED_CRASHES)
        job.state = state

    def note_breach(self, name: str, ending: str, problem: str) -> None:
        """The sequence goes on."""
        steps = self._told([*self._steps, Step(ending)] if ending else self._steps)
        breach = Breach(tuple(self.moves), _story(steps), problem, steps)
        self.trial.breaches.setdefault(name, breach)

    def derail(self, name: str, ending: str, problem: str) -> NoReturn:
        self.note_breach(name, ending, problem)
        raise Derailed

    def story(self) -> str:
        return _story(self._told(self._steps))

    def _told(self, steps: list[Step]) -> tuple[Step, ...]:
        if self._names_given > 1:
            return tuple(steps)
        return tuple(Step(_of_one_job(each.text), _of_one_job(each.seen)) for each in steps)


def _of_one_job(text: str) -> str:
    return text.removesuffix(f" {_FIRST}").replace(_FIRST, "the job", 1)


def _story(steps: tuple[Step, ...]) -> str:
    texts = [each.text for each in steps]
    goes_without_saying = len(texts) > 2 and texts[0] == "the job is enqueued"
    return "; ".join(texts[1:] if goes_without_saying else texts)


def first_difference(given: str, got: str) -> str:
    pairs = enumerate(zip(given, got, strict=False))
    at = next((at for at, (left, right) in pairs if left != right), min(len(given), len(got)))
    return f"From character {at + 1:,} on, {quoted(given[at:])} became {quoted(got[at:])}."
