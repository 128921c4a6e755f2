"""Turns Doxygen's XML into entries of Sphinx's C and C++ domains, in the order of each header."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, parse

CLASSES = {"class", "struct", "union"}
DIRECTIVES = {"define": "macro", "typedef": "type", "variable": "var", "friend": "function"}


class Entry(NamedTuple):
    line: int
    namespace: str
    text: str


def text_of(element: Element, path: str) -> str:
    found = element.find(path)
    return "" if found is None else " ".join("".join(found.itertext()).split())


def place_of(element: Element) -> tuple[str, int]:
    (location,) = element.iterfind("location")
    return location.attrib["file"], int(location.attrib["line"])


def description(element: Element) -> str:
    texts = element.iterfind("detaileddescription//verbatim")
    return "\n\n".join((text.text or "").strip() for text in texts)


def split_name(compound: Element) -> tuple[str, str]:
    """The scope of a class or a concept, and its own name."""
    name, bracket, arguments = text_of(compound, "compoundname").partition("<")
    scope, _, name = name.rpartition("::")
    return scope, re.sub(r"^\[\w+\]\.", "", name) + bracket + arguments


def declarator(kind: str, name: str) -> str:
    """A pointer to a function has its name in the middle."""
    kind = kind.removeprefix("inline ")
    return kind.replace("(*)", f"(*{name})") if "(*)" in kind else f"{kind} {name}"


def template_head(element: Element) -> str:
    if element.find("templateparamlist") is None:
        return ""
    parameters = []
    for parameter in element.iterfind("templateparamlist/param"):
        default = text_of(parameter, "defval")
        name = declarator(text_of(parameter, "type"), text_of(parameter, "declname"))
        parameters.append(name + (f" = {default}" if default else ""))
    head = f"template <{', '.join(parameters)}> "
    constraint = text_of(element, "requiresclause")
    # Sphinx cannot parse a requires-expression.
    return f"{head}requires {constraint} " if constraint and "{" not in constraint else head


def signature(member: Element) -> str:
    kind, name = member.get("kind"), text_of(member, "name")
    if kind == "define":
        parameters = [text_of(one, "defname") for one in member.iterfind("param")]
        return f"{name}({', '.join(parameters)})" if parameters else name
    if kind == "typedef" and "using " in text_of(member, "definition"):
        return f"{template_head(member)}{name} = {text_of(member, 'type')}"
    words = [word for word in ("static", "explicit", "constexpr") if member.get(word) == "yes"]
    words += ["friend"] if kind == "friend" else []
    words += ["virtual"] if member.get("virt") in ("virtual", "pure-virtual") else []
    words = [word for word in words if word not in text_of(member, "type").split()]
    value = text_of(member, "initializer")
    # A long value is a table or a lambda, which says more of how than of what.
    value = value if len(value) < 70 and value != "{}" else ""
    declared = declarator(text_of(member, "type"), name) + text_of(member, "argsstring")
    return " ".join([template_head(member), *words, declared, value]).strip()


def directive(name: str, argument: str, body: str = "") -> str:
    """Its fence is longer than any that is inside it."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"{fence}{{{name}}} {argument}\n\n{body}\n{fence}\n\n"


def enum_entry(member: Element, domain: str) -> str:
    values = ""
    for value in member.iterfind("enumvalue"):
        argument = f"{text_of(value, 'name')} {text_of(value, 'initializer')}"
        values += directive(f"{domain}:enumerator", argument, description(value))
    body = f"{description(member)}\n\n{values}"
    name = text_of(member, "name")
    if not name or name.startswith("@"):
        return body
    return directive(
        f"{domain}:enum{'-class' if member.get('strong') == 'yes' else ''}", name, body
    )


def member_entry(member: Element, domain: str) -> str:
    kind, body = member.attrib["kind"], description(member)
    if kind == "enum":
        return enum_entry(member, domain)
    if kind == "define":
        domain = "c"
        if (value := text_of(member, "initializer")) and len(value) < 70:
            body = f"`{value}`\n\n{body}"
    return directive(f"{domain}:{DIRECTIVES.get(kind, kind)}", signature(member), body)


def concept_entry(concept: Element) -> str:
    definition = text_of(concept, "initializer").partition("=")[2].strip()
    body = f"{description(concept)}\n\n`{definition}`"
    return directive("cpp:concept", template_head(concept) + split_name(concept)[1], body)


def public_members(compound: Element) -> Iterator[Element]:
    for member in compound.iterfind("sectiondef/memberdef"):
        is_internal = description(member).startswith("For opmux's own use")
        # A field of an unnamed type is shown as that type, under the field's name.
        is_unnamed = "::@" in text_of(member, "type")
        if member.get("prot") == "public" and not is_internal and not is_unnamed:
            yield member


class Declarations:
    def __init__(self, xml: Path) -> None:
        found = (parse(file).find("compounddef") for file in sorted(xml.glob("*.xml")))
        self._compounds = {one.attrib["id"]: one for one in found if one is not None}

    def _inner_classes(self, compound: Element) -> list[Element]:
        inner = (one for one in compound.iterfind("innerclass") if one.get("prot") == "public")
        return [self._compounds[one.attrib["refid"]] for one in inner]

    def _entry(self, element: Element, domain: str) -> str:
        kind = element.attrib["kind"]
        if kind == "concept":
            return concept_entry(element)
        if kind not in CLASSES:
            return member_entry(element, domain)
        name = template_head(element) + split_name(element)[1]
        bases = [base.text for base in element.iterfind("basecompoundref[@prot='public']")]
        if bases:
            name += " : " + ", ".join(f"public {base}" for base in bases)
        members = sorted([*public_members(element), *self._inner_classes(element)], key=place_of)
        body = "".join(self._entry(member, domain) for member in members)
        return directive(f"{domain}:{kind}", name, f"{description(element)}\n\n{body}")

    def _outermost(self) -> Iterator[tuple[str, Element]]:
        """All that is not within a class, with its namespace."""
        compounds = self._compounds.values()
        classes = {text_of(one, "compoundname") for one in compounds if one.get("kind") in CLASSES}
        for compound in compounds:
            kind = compound.get("kind")
            if kind in ("file", "namespace"):
                namespace = text_of(compound, "compoundname") if kind == "namespace" else ""
                yield from ((namespace, member) for member in public_members(compound))
            elif kind in (*CLASSES, "concept") and split_name(compound)[0] not in classes:
                yield split_name(compound)[0], compound

    def by_header(self) -> dict[str, list[Entry]]:
        entries = defaultdict(list)
        for namespace, element in self._outermost():
            header, line = place_of(element)
            text = self._entry(element, "c" if header.endswith(".h") else "cpp")
            entries[header].append(Entry(line, namespace, text))
        return entries
