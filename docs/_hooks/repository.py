"""Bring the examples, diagrams and other files that the manual links to into the site.

The pages use plain relative links, which work in the repository. One that leaves `docs/` is
pointed at a copy under `repository/`, so the site needs no other host and MkDocs checks it too.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from pygments.lexers import find_lexer_class_for_filename

LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
UNSEARCHED = "---\nsearch:\n  exclude: true\n---\n"
LARGEST_LISTING = 50_000


def site_path(path: Path, root: Path) -> str:
    if path.is_relative_to(root / "docs"):
        return path.relative_to(root / "docs").as_posix()
    name = f"repository/{path.relative_to(root).as_posix()}"
    if path.is_dir():
        return f"{name}/README.md"
    return name if path.suffix == ".md" or is_copied(path) else f"{name}.md"


def is_copied(path: Path) -> bool:
    return path.suffix == ".svg" or path.stat().st_size > LARGEST_LISTING


def markdown_of(path: Path, root: Path) -> str:
    if path.suffix == ".md":
        return path.read_text("utf-8")
    title = f"{UNSEARCHED}# {path.relative_to(root)}\n\n"
    if path.is_dir():
        shown = (each.name for each in sorted(path.iterdir()))
        names = [name for name in shown if name[0] not in "._" and name != "node_modules"]
        return title + "".join(f"- [`{name}`]({name})\n" for name in names)
    lexer = find_lexer_class_for_filename(path.name)
    return f"{title}`````{lexer.aliases[0] if lexer else 'text'}\n{path.read_text('utf-8')}\n`````"


def on_files(files: Files, config: MkDocsConfig) -> None:
    root = Path(config.docs_dir).parent

    def relink(page: File, folder: Path) -> None:
        def target(link: re.Match[str]) -> str:
            path = (folder / link[0]).resolve()
            if not path.exists():
                return link[0]  # MkDocs reports it, unless it is a generated page.
            if (path / "README.md").exists():
                path /= "README.md"
            if site_path(path, root) not in files.src_uris:
                add(path)
            return posixpath.relpath(site_path(path, root), posixpath.dirname(page.src_uri) or ".")

        page.content_string = LINK.sub(target, page.content_string)

    def add(path: Path) -> None:
        file = File.generated(
            config,
            site_path(path, root),
            content=path.read_bytes()
            if path.is_file() and is_copied(path)
            else markdown_of(path, root),
            inclusion=InclusionLevel.NOT_IN_NAV,
        )
        files.append(file)
        if path.is_dir() or path.suffix == ".md":
            relink(file, path if path.is_dir() else path.parent)

    for page in files.documentation_pages():
        relink(page, Path(config.docs_dir, page.src_uri).parent)
