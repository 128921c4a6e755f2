"""The deliberate differences from PyTorch, a module for each family of ops.

Each is a row of docs/differences.md, under the same name.
"""

import importlib
import pkgutil
from dataclasses import dataclass

DIFFERENCES = []


@dataclass
class Difference:
    name: str
    stems: tuple
    applies: object


def difference(name, *stems):
    """Registers `applies(call, ours, theirs)`, which recognises one kind of disagreement.

    `call` is a Call; `ours` and `theirs` are results or exceptions. No stems means all.
    """

    def register(applies):
        DIFFERENCES.append(Difference(name, tuple(f"aten::{stem}" for stem in stems), applies))
        return applies

    return register


def find(call, ours, theirs):
    """The name of the difference that explains a disagreement, or None."""
    for known in DIFFERENCES:
        if (not known.stems or call.stem in known.stems) and known.applies(call, ours, theirs):
            return known.name
    return None


for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
