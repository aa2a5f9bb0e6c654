"""Several runs side by side: implementations against what was checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from duraspec import conformance


@dataclass
class Table:
    title: str
    corner: str
    columns: dict[str, str] = field(default_factory=dict)
    """Each run's page, and its implementation."""
    rows: dict[str, dict[str, tuple[str, str]]] = field(default_factory=dict)
    """For each run's page, a result and the words for it."""

    def enter(self, file: str, implementation: str, row: str, result: str, text: str = "") -> None:
        self.columns[file] = implementation
        self.rows.setdefault(row, {})[file] = result, text


def comparisons(runs: Mapping[str, object]) -> list[Table]:
    machines = Table("Conformance", "Machine and level")
    guarantees: dict[str, Table] = {}
    for file, run in runs.items():
        if isinstance(run, conformance.Report):
            for check in run.checks:
                row = f"{check.machine}, {check.level}"
                machines.enter(file, run.implementation, row, check.verdict)
            for assessment in run.guarantees:
                title = f"Guarantees of a {assessment.subject}"
                table = guarantees.setdefault(title, Table(title, "Guarantee"))
                for each in assessment.results:
                    result = "noted" if each.fails_unclaimed else each.verdict
                    table.enter(file, run.implementation, each.name, result, each.words)
    return [table for table in (machines, *guarantees.values()) if table.rows]
