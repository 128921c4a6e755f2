"""The site's sidebar."""

from collections.abc import Collection, Iterable

# Pages of docs/. One that is not listed here goes under "More".
SECTIONS = {
    "Guides": "model-guide vendor-guide compare",
    "Running models": "install models language-models quantization python embedding config cuda",
    "Writing a backend": "plugins python-guide python-kernels subgraphs devices",
    "Checking a backend": "conformance cases bounds",
    "Reference": "command ops differences performance quantized-kernels compatibility",
    "Contributing": "architecture contributing",
}
API = ["api/python", "api/cpp", "api/c", "api/sdk"]


def toctree(pages: Iterable[str], *options: str) -> str:
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def sidebar(pages: Collection[str]) -> str:
    sections = {
        caption: [f"docs/{name}" for name in names.split() if f"docs/{name}" in pages]
        for caption, names in SECTIONS.items()
    }
    listed = {page for section in sections.values() for page in section}
    more = sorted(page for page in pages if page.startswith("docs/") and page not in listed)
    sections["Reference"].append("CHANGELOG")
    guides = {"Guides": sections.pop("Guides"), "API reference": API}
    return "".join(
        toctree(section, ":hidden:", f":caption: {caption}")
        for caption, section in (guides | sections | {"More": more}).items()
        if section
    )
