"""Exports a model to the current folder, and shows which ops a run of its plan calls."""

from collections import Counter

import numpy as np
import torch
from command import report
from torch import nn
from torch.utils._pytree import tree_leaves


class Model(nn.Module):
    def __init__(self, formula, **parts):
        super().__init__()
        self.formula = formula
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.formula(self, *inputs)


def export(model, *inputs, decompose=False):
    with torch.no_grad():
        program = torch.export.export(model.eval(), inputs)
        torch.export.save(program.run_decompositions() if decompose else program, "model.pt2")
        np.savez("inputs.npz", *inputs)
        return tree_leaves(model(*inputs))


def calls(expected, *flags):
    """How often each op, and each op on each plugin, is called in a run that gives `expected`."""
    done = report("run", "model.pt2", "inputs.npz", "-o", "outputs.npz", "--profile", *flags)
    for ours, theirs in zip(np.load("outputs.npz").values(), expected, strict=True):
        torch.testing.assert_close(torch.from_numpy(ours), theirs, equal_nan=True)
    counts = Counter()
    for row in done["profile"]["ops"]:
        counts.update({row["op"]: row["calls"], (row["op"], row["plugin"]): row["calls"]})
    return counts


def routed(op, plugin):
    with open("routes.toml", "w") as file:
        file.write(f"[[route]]\nop = '{op}'\nuse = ['{plugin}']\n")
    return "--config", "routes.toml"
