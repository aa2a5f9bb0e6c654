"""Take the site's navigation from `index.md`, so that the manual has one table of contents.

Each heading there is a section, and each table row that begins with a link is a page. MkDocs
refuses to build while a page is missing from it.
"""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig


def on_config(config: MkDocsConfig) -> None:
    index = Path(config.docs_dir, "index.md").read_text("utf-8")
    navigation: list[dict[str, Any]] = [{"Contents": "index.md"}]
    for section in index.split("\n## ")[1:]:
        pages = []
        for title, target in re.findall(r"^\| \[(.+?)\]\((.+?)\) \|", section, re.MULTILINE):
            path = target.replace("../", "repository/")
            generated = config.extra["pages_below"].get(path)
            pages += [{title: path}, *(generated or [])]
        navigation.append({section.splitlines()[0]: pages})
    config.nav = navigation
