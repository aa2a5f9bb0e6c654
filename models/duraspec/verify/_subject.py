"""What a run checks for one MACHINE argument."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from duraspec._internal.catalog import SYSTEMS
from duraspec.core import DuraspecError, Machine
from duraspec.verify._expansion import AnyWorld
from duraspec.wire import MACHINE_NAMES
from duraspec.worlds import (
    DerivedWorld,
    WorkflowReview,
    World,
    load_explorations,
    review_workflow,
    world_of,
)


@dataclass(frozen=True)
class Subject:
    source: str
    explorations: Sequence[AnyWorld]
    deep: bool = False
    wide: AnyWorld | None = None
    """Sampled for the properties that no exploration has."""
    definition: str | None = None
    review: WorkflowReview | None = None

    @property
    def worlds(self) -> list[AnyWorld]:
        return [*self.explorations, *([self.wide] if self.wide else [])]

    @property
    def machine(self) -> Machine[object, object]:
        return self.worlds[0].machine


def subject_of(what: str | AnyWorld | Machine[object, object], *, deep: bool = False) -> Subject:
    if isinstance(what, Machine):
        return Subject(what.name, [DerivedWorld(what)], deep)
    if isinstance(what, World):
        return Subject(what.machine.name, [what], deep)
    wide = world_of(what) if what in MACHINE_NAMES else None
    return Subject(what, load_explorations(what, deep=deep), deep, wide)


def subject_of_definition(source: str, path: Path, *, deep: bool = False) -> Subject:
    """A user's own workflow, run by the system around a saga."""
    system = SYSTEMS.get(source, source)
    if system != SYSTEMS["saga"]:
        raise DuraspecError(f"{source} takes no definition; use: verify saga --definition FILE")
    review = review_workflow(path, deep=deep)
    return Subject(system, review.explorations, deep, None, str(path), review)
