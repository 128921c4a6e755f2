"""What the tests of whole models share."""

import json
import zipfile

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import opmux

BOUND = 1e-4
CPU = (1, 0)  # in DLPack


class Function(nn.Module):
    """A function of a module and inputs, as a module with a linear layer and a buffer."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        self.linear = nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(4))
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def eager(model, *args, **kwargs):
    with torch.no_grad():
        return model(*args, **kwargs)


def assert_matches(results, expected, bound=BOUND):
    """Each output is within `bound` of the largest value that PyTorch gives for it."""
    for result, wanted in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        if isinstance(result, opmux.Tensor):
            result = torch.from_dlpack(result.__dlpack__(dl_device=CPU))
        if not isinstance(wanted, torch.Tensor):
            assert result == wanted
            continue
        exact = wanted.numel() == 0 or not (wanted.is_floating_point() or wanted.is_complex())
        allowed = 0 if exact else bound * float(wanted.detach().abs().max())
        torch.testing.assert_close(result, wanted, rtol=0, atol=allowed)


def save(model, args, path, decomposed=False, **options):
    """With PyTorch alone."""
    program = torch.export.export(model, args, **options)
    torch.export.save(program.run_decompositions() if decomposed else program, path)
    return path


def exported(model, args, folder, *rest, **options):
    opmux.torch.export(model, args, folder / "model.pt2", *rest, **options)
    return folder / "model.pt2"


def nodes_in(path):
    with zipfile.ZipFile(path) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("models/model.json"))
        return json.loads(archive.read(name))["graph_module"]["graph"]["nodes"]
