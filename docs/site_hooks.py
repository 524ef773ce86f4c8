"""Adds the repository's top pages to the site, and turns links that only work in the repository into plain paths."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
TOP_PAGES = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}


def on_files(files, config):
    for name, source in TOP_PAGES.items():
        files.append(File.generated(config, name, content=(ROOT / source).read_text(encoding="utf-8")))
    return files


def on_page_markdown(markdown, page, **_):
    folder = ROOT if page.file.src_uri in TOP_PAGES else ROOT / "docs"

    def relinked(link):
        text, target, anchor = link.groups(default="")
        path = (folder / target).resolve(strict=True)
        if path.is_relative_to(ROOT / "docs"):
            return f"[{text}]({path.relative_to(ROOT / 'docs').as_posix()}{anchor})"
        if path.name in TOP_PAGES:
            return f"[{text}]({path.name}{anchor})"
        return f"{text} (`{path.relative_to(ROOT).as_posix()}`)"

    return re.sub(r"\[([^\[\]]*)\]\((?!https?:)([^)#]+)(#[^)]*)?\)", relinked, markdown)
