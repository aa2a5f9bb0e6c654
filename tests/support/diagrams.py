"""The committed diagrams. `python -m tests.support.diagrams` writes them again."""

from duraspec.report import diagram
from duraspec.wire import MACHINE_NAMES, machine_named, read_workflow
from tests.support import ROOT

FOLDER = ROOT / "reports" / "diagrams"
SUBJECTS = {name: machine_named(name) for name in MACHINE_NAMES}
SUBJECTS["checkout"] = read_workflow(ROOT / "examples" / "checkout.toml")

if __name__ == "__main__":
    for name, subject in SUBJECTS.items():
        for suffix, format in ((".svg", "svg"), (".mmd", "mermaid")):
            (FOLDER / name).with_suffix(suffix).write_text(diagram(subject, format=format), "utf-8")
