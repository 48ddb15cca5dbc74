"""Lets the manual's pages, which are written for GitHub, work in the MkDocs site too.

They link to examples, schemas and source files outside docs/. Each such file or folder becomes a
page of the site, and so does whatever that page links to.
"""

import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
CODE_OR_LINK = re.compile(
    r"^ *(?P<fence>```+).*?^ *(?P=fence)|`[^`\n]*`|\]\((?!\w+:)(?P<path>[^)#\s]+)",
    re.DOTALL | re.MULTILINE,
)
LANGUAGES = {".cc": "cpp", ".h": "cpp", ".json": "json", ".py": "python", ".yml": "yaml"}
IMAGES = {".png", ".svg"}
NOT_SEARCHED = "---\nsearch: {exclude: true}\n---\n"

# The file or folder of the repository that each page shows, by the page's path in the site.
origins: dict[str, Path] = {}


def site_path(path: Path) -> str:
    relative = path.relative_to(DOCS if path.is_relative_to(DOCS) else ROOT).as_posix()
    if path.is_dir():
        relative += "/index.md"
    elif path.suffix not in {".md", *IMAGES}:
        relative += ".md"
    # MkDocs and many web servers hide names that start with a dot.
    relative = re.sub(r"(^|/)\.", r"\1dot-", relative)
    return "readme.md" if relative == "README.md" else relative


def replace_links(markdown: str, origin: Path, replace: Callable[[Path], str]) -> str:
    """Leaves a broken link as it is, for MkDocs to report."""
    folder = origin if origin.is_dir() else origin.parent

    def substitute(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        target = (folder / match["path"]).resolve()
        if not target.exists() or not target.is_relative_to(ROOT):
            return match[0]
        readme = target / "README.md"
        return "](" + replace(readme if readme.exists() else target)

    return CODE_OR_LINK.sub(substitute, markdown)


def markdown_of(path: Path) -> str:
    """A page as it is, a folder as a list of links, and any other file as a block of code."""
    if path.suffix == ".md":
        return path.read_text()
    if path.is_dir():
        names = sorted(child.name for child in path.iterdir() if child.name[0] not in "._")
        body = "\n".join(f"- [`{name}`]({name})" for name in names)
    else:
        body = f"`````{LANGUAGES.get(path.suffix, path.suffix[1:])}\n{path.read_text()}\n`````"
    return f"{NOT_SEARCHED}# `{path.relative_to(ROOT)}`\n\n{body}\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    origins.clear()
    origins.update({file.src_uri: DOCS / file.src_uri for file in files.documentation_pages()})
    unread = list(origins.values())

    def add(target: Path) -> str:
        uri = site_path(target)
        if files.get_file_from_path(uri) is None:
            content = target.read_bytes() if target.suffix in IMAGES else markdown_of(target)
            inclusion = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, uri, content=content, inclusion=inclusion))
            if target.suffix not in IMAGES:
                origins[uri] = target
                unread.append(target)
        return uri

    while unread:
        origin = unread.pop()
        replace_links(markdown_of(origin), origin, add)
    return files


def unescape_pipes(row: re.Match[str]) -> str:
    """GitHub needs a backslash before a pipe in a table's code. Python-Markdown would show it."""
    return re.sub(r"`[^`]*`", lambda code: code[0].replace("\\|", "|"), row[0])


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    uri = page.file.src_uri
    folder = posixpath.dirname(uri) or "."
    markdown = replace_links(
        markdown, origins[uri], lambda target: posixpath.relpath(site_path(target), folder)
    )
    return re.sub(r"^\|.*\|$", unescape_pipes, markdown, flags=re.MULTILINE)
