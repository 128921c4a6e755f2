"""The reference of the Python package. Griffe reads its sources and stubs, and imports nothing."""

from pathlib import Path

import griffe
from navigation import toctree

MODULES = ["opmux", "opmux.torch", "opmux.testing"]
INTRODUCTION = """# Python API

[The manual](../docs/python.md) starts with an example. Begin at {py:class}`opmux.Runtime` to run a
model or an op, at {py:func}`opmux.torch.export` to save a model, and at {py:class}`opmux.Plugin` to
write kernels.

| Module | Holds |
|---|---|
"""


def signature(function: griffe.Function, is_method: bool) -> str:
    kinds = griffe.ParameterKind
    stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}
    words: list[str] = []
    previous = None
    for parameter in list(function.parameters)[is_method:]:
        kind = parameter.kind
        if previous is kinds.positional_only and kind is not previous:
            words.append("/")
        if kind is kinds.keyword_only and previous not in (kind, kinds.var_positional):
            words.append("*")
        word = stars.get(kind, "") + parameter.name
        if parameter.annotation:
            word += f": {parameter.annotation}"
        if parameter.default and kind not in stars:
            word += f" = {parameter.default}"
        words.append(word)
        previous = kind
    if previous is kinds.positional_only:
        words.append("/")
    returns = f" -> {function.returns}" if function.returns and function.name != "__init__" else ""
    return f"({', '.join(words)}){returns}"


def description(item: griffe.Object) -> str:
    paragraphs = []
    for section in item.docstring.parse("google", warnings=False) if item.docstring else []:
        if isinstance(section.value, str):
            paragraphs.append(section.value)
        else:
            lines = (
                f"- `{one.name}`: {' '.join(one.description.split())}" for one in section.value
            )
            paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs)


def is_shown(name: str) -> bool:
    return not name.startswith("_") or name in ("__call__", "__dlpack__", "__array__")


def is_exception(name: str) -> bool:
    return name.endswith("Error") or name == "Decline"


def entry(name: str, item: griffe.Object, is_member: bool = False) -> str:
    body = description(item)
    if item.is_class:
        kind = "exception" if is_exception(name) else "class"
        # A constructor that takes the native object is not for users.
        constructor = item.members.get("__init__")
        if constructor and "_core." not in (parameters := signature(constructor, True)):
            name += parameters
        if item.bases:
            body = f"Bases: {', '.join(f'`{base}`' for base in item.bases)}\n\n{body}"
        members = [(key, member) for key, member in item.members.items() if is_shown(key)]
        body += "\n\n" + "".join(entry(key, member, True) for key, member in members)
    elif item.is_function:
        kind = "method" if is_member else "function"
        name += signature(item, is_member)
    else:
        kind = "property" if "property" in item.labels else "attribute"
        if item.annotation:
            name += f"\n:type: {item.annotation}"
    fence = "`" * (4 if is_member else 5)
    return f"{fence}{{py:{kind}}} {name}\n\n{body}\n{fence}\n\n"


def generate(root: Path) -> dict[str, str]:
    """The text of each page, by its name."""
    package = griffe.load("opmux", search_paths=[root / "python"], allow_inspection=False)
    pages = {}
    table = ""
    for name in MODULES:
        module = package.modules_collection[name]
        page = f"# {name}\n\n```{{py:module}} {name}\n```\n\n{description(module)}\n\n"
        items = {str(key): module[str(key)] for key in module.exports}
        for key in sorted(items, key=lambda key: (is_exception(key), key != "Runtime")):
            item = items[key]
            page += entry(key, item.final_target if item.is_alias else item)
        pages[f"api/{name}"] = page
        table += f"| [{name}]({name}.md) | {description(module).splitlines()[0]} |\n"
    pages["api/python"] = INTRODUCTION + table + toctree(MODULES, ":hidden:")
    return pages
