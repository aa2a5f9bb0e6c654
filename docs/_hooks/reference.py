"""Generate the reference: a page for each public module, with every name in its `__all__`.

`reference/index.md` sorts the modules under headings. A row there that lists names takes just
those. What no row takes goes under the last heading, so a new name or module cannot be left out.
"""

import importlib
import re
from dataclasses import dataclass
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

import duraspec

INDEX = "reference/index.md"
SOURCE = r"\.\./\.\./\w+/duraspec/[\w/]+\.py"
ROW = re.compile(rf"^\| \[`(duraspec[\w.]+)`\]\({SOURCE}\) \|[^|\n]*\|(.*)$", re.MULTILINE)


@dataclass
class ModulePage:
    heading: str
    module: str
    names: list[str]

    @property
    def path(self) -> str:
        return f"reference/{self.heading.split()[0].lower()}/{self.module}.md"

    def markdown(self) -> str:
        """A search shows the written pages first, and then the everyday names."""
        summary = importlib.import_module(self.module).__doc__ or ""
        entries = [f"::: {self.module}.{name}" for name in sorted(self.names, key=str.lower)]
        rank = f"---\nsearch:\n  boost: {0.7 if self.heading.startswith('Everyday') else 0.1}\n---"
        return "\n\n".join([rank, f"# {self.module}", summary, *entries])


def exports() -> dict[str, list[str]]:
    found = {}
    for folder in map(Path, duraspec.__path__):
        for path in folder.rglob("*.py"):
            name = ".".join(path.relative_to(folder.parent).with_suffix("").parts)
            name = name.removesuffix(".__init__")
            if "._" not in name:
                found[name] = list(importlib.import_module(name).__all__)
    return dict(sorted(found.items()))


def module_pages(config: MkDocsConfig) -> list[ModulePage]:
    left, pages = exports(), []
    for section in Path(config.docs_dir, INDEX).read_text("utf-8").split("\n## ")[1:]:
        heading = section.splitlines()[0]
        for module, listed in ROW.findall(section):
            names = re.findall(r"`(\w+)`", listed) or left[module]
            if unknown := set(names) - set(left[module]):
                raise PluginError(f"{INDEX}: {module} has no {', '.join(sorted(unknown))}")
            left[module] = [name for name in left[module] if name not in names]
            pages.append(ModulePage(heading, module, names))
    return pages + [ModulePage(heading, module, names) for module, names in left.items() if names]


def on_config(config: MkDocsConfig) -> None:
    sections: dict[str, list[dict[str, str]]] = {}
    for page in module_pages(config):
        sections.setdefault(page.heading, []).append({page.module: page.path})
    config.extra["pages_below"] = {INDEX: [{heading: each} for heading, each in sections.items()]}


def on_files(files: Files, config: MkDocsConfig) -> None:
    """In the repository the index links to each module's source, and here to its page."""
    index = files.src_uris[INDEX]
    text = index.content_string
    for page in module_pages(config):
        files.append(File.generated(config, page.path, content=page.markdown()))
        link = f"[`{page.module}`]({page.path.removeprefix('reference/')})"
        text = re.sub(rf"\[`{re.escape(page.module)}`\]\({SOURCE}\)", link, text, count=1)
    index.content_string = text
