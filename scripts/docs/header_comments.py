"""Marks a header's comments for Doxygen, so that the headers need no markup.

Doxygen only says which declaration a comment belongs to. The text passes through it verbatim, and
is then read as Markdown.
"""

import re
import textwrap

C_COMMENT = re.compile(r"^(?P<before>.*?)/\*(?P<text>(?s:.*?))\*/", re.MULTILINE)
CPP_COMMENT = re.compile(r"///(?P<trails><?)(?P<text>.*(?:\n *///.*)*)")
BANNER = re.compile(r"-{4} (.*?) -+")
# An include, a template or a family of macros. Markdown would take these for tags or emphasis.
CODE = re.compile(r"`[^`]*`|([\w:]*<[\w/.:, ]+>|OPMUX_\w+\*?)")


def _markdown(comment: str, mark: str) -> str:
    """Takes `mark` off each line. A paragraph that is indented is an example."""
    text = re.sub(rf"^ *{mark} ?", "", comment, flags=re.MULTILINE).strip()
    return "\n\n".join(
        f"```cpp\n{textwrap.dedent(paragraph)}\n```"
        if paragraph.startswith("  ")
        else CODE.sub(lambda found: f"`{found[1]}`" if found[1] else found[0], paragraph)
        for paragraph in text.split("\n\n")
    )


def _for_doxygen(text: str, trails: bool) -> str:
    return f"/**{'<' if trails else ''} @verbatim\n{text}\n@endverbatim */"


def _marked_c(comment: re.Match[str]) -> str:
    before, text = comment["before"], _markdown(comment["text"], r"\*")
    if banner := BANNER.fullmatch(text):
        return f"// Section: {banner[1]}"
    if before.startswith("#endif"):
        return before
    return before + _for_doxygen(text, trails=bool(before.strip()))


def _marked_cpp(comment: re.Match[str]) -> str:
    return _for_doxygen(_markdown(comment["text"], "///<?"), trails=bool(comment["trails"]))


def split_opening(source: str) -> tuple[str, str]:
    """The comment that opens a header, as Markdown, and the rest of the header."""
    if found := re.match(r"/\*(.*?)\*/", source, re.DOTALL):
        return _markdown(found[1], r"\*"), source[found.end() :]
    if found := re.match(r"(//.*\n)+", source):
        return _markdown(found[0], "//"), source[found.end() :]
    return "", source


def marked(source: str, is_c: bool) -> str:
    """In C, every comment describes a declaration. In C++, those with three slashes do."""
    return C_COMMENT.sub(_marked_c, source) if is_c else CPP_COMMENT.sub(_marked_cpp, source)


def sections_of(marked_source: str) -> dict[int, str]:
    """The title of each banner, by its line."""
    lines = enumerate(marked_source.splitlines(), 1)
    prefix = "// Section: "
    return {number: line.removeprefix(prefix) for number, line in lines if line.startswith(prefix)}
