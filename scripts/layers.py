"""Checks that each of core's folders includes only itself and the folders below it."""

import re
from pathlib import Path

# From the bottom up. docs/architecture.md says what each holds.
LAYERS = (
    *("base", "config", "tensor", "memory", "schema", "rules", "ops"),
    *("plugins", "call", "program", "api"),
)


def upward_includes(source: Path) -> list[str]:
    """A line for each include that breaks the order, and for each file that is in no layer."""
    faults = []
    for file in sorted(source.rglob("*.[ch]pp")):
        name = file.relative_to(source)
        if name.parts[0] not in LAYERS:
            faults.append(f"{name} is in no layer")
            continue
        # The support library lies below all of core.
        allowed = ("support", *LAYERS[: LAYERS.index(name.parts[0]) + 1])
        faults += [
            f"{name} includes {header}, which is not in its layer or below"
            for header in re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE)
            if header.split("/")[0] not in allowed
        ]
    return faults
