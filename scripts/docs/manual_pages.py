"""The written pages, which are made for GitHub, and a page for each source file that they link to.

This checks that a link's file exists. Sphinx checks its anchor.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

LANGUAGES = {".c": "c", ".h": "c", ".cpp": "cpp", ".hpp": "cpp", ".cu": "cuda", ".py": "python"}
LANGUAGES |= {".cmake": "cmake", ".sh": "sh", ".toml": "toml", ".yml": "yaml"}
IMAGES = {".png", ".svg"}


class BrokenLinks(Exception):
    pass


def links_of(text: str) -> Iterator[tuple[str, bool]]:
    """Each link's address, and whether it is an image's."""
    for block in MarkdownIt("commonmark").enable("table").parse(text):
        for token in block.children or [block]:
            if token.type == "link_open":
                yield str(token.attrs["href"]), False
            elif token.type == "image":
                yield str(token.attrs["src"]), True
            elif token.type in ("html_block", "html_inline"):
                for attribute, address in re.findall(r'(href|src)="([^"]*)"', token.content):
                    yield address, attribute == "src"


def listing(file: Path) -> str:
    language = "cmake" if file.name == "CMakeLists.txt" else LANGUAGES.get(file.suffix, "text")
    try:
        return f"`````{language}\n{file.read_text(encoding='utf-8')}\n`````\n"
    except UnicodeDecodeError:
        return "This is a binary file.\n"


def source_page(root: Path, path: Path) -> str:
    """Shows a file, or the files that are directly in a folder."""
    head = f"---\norphan: true\nnosearch: true\n---\n# {path.relative_to(root)}\n\n"
    if path.is_file():
        return head + listing(path)
    files = sorted(file for file in path.iterdir() if file.is_file())
    return head + "".join(f"## {file.name}\n\n{listing(file)}\n" for file in files)


def gather(root: Path, generated: Collection[str]) -> dict[str, str]:
    """The text of each page, by its name.

    The page of a source file is named by its path, so that a link to the file finds it.
    """
    written = [root / "README.md", root / "CHANGELOG.md", *sorted(root.glob("docs/*.md"))]
    pages: dict[str, str] = {}
    faults = []
    for file in written:
        name = file.relative_to(root).as_posix()
        text = file.read_text(encoding="utf-8")
        for address, is_image in links_of(text):
            parts = urlsplit(address)
            target = Path(os.path.normpath(file.parent / unquote(parts.path or file.name)))
            if parts.scheme or parts.netloc:
                if is_image:
                    faults.append(f"{name}: the image {address} must be a file in docs/")
            elif not target.exists() or root not in target.parents:
                faults.append(f"{name}: the link to {address} leads to no file of the project")
            elif target not in written and target.suffix not in IMAGES:
                page = target.relative_to(root).as_posix().removesuffix(".md")
                if page not in generated:
                    pages[page] = source_page(root, target)
                text = text.replace(f"]({address})", f"]({address.rstrip('/')})")
        pages[name.removesuffix(".md")] = re.sub(
            r"(?<=\]\()(\.\./)?README\.md", r"\1index.md", text
        )
    if faults:
        raise BrokenLinks("\n".join(faults))
    pages["index"] = pages.pop("README")
    return pages


def copy_images(root: Path, folder: Path) -> None:
    for file in root.glob("docs/*"):
        if file.suffix in IMAGES:
            shutil.copy(file, folder / "docs")
