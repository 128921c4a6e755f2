"""The regions that torch.vmap leaves in a plain export, as Mamba's associative scan does."""

import pytest
import torch
from model_checks import Function, assert_matches, eager, save
from torch.export import Dim

import opmux


@pytest.mark.parametrize("in_dim", [0, 1, 2])
def test_elementwise_ops_run_over_the_batch_dim(in_dim, runtime, tmp_path):
    def forward(_, x, scale):
        mapped = torch.vmap(lambda a, b: (a * scale + b).tanh(), in_dim)
        return mapped(x, x.flip(0)).flatten(1)

    model, scale = Function(forward), torch.tensor([1.5])
    sizes = (({0: Dim("rows", max=50)}, None),)
    path = save(model, (torch.randn(2, 3, 4), scale), tmp_path / "model.pt2", dynamic_shapes=sizes)
    for program in runtime.load(path), runtime.load(path, optimize=False):
        for rows in 2, 5:
            x = torch.randn(rows, 3, 4)
            assert_matches(program(x, scale), eager(model, x, scale))


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda row: row.sum(0), "aten::sum.dim_IntList under torch.vmap"),
        (lambda row: row + torch.ones(3, 3), "aten::add.Tensor under torch.vmap"),
        (torch.vmap(torch.exp), "_add_batch_dim under torch.vmap"),
    ],
    ids=["a reduction", "more dims", "nested"],
)
def test_what_would_mix_up_the_batch_dim_is_refused(function, op, runtime, tmp_path):
    model = Function(lambda _, x: torch.vmap(function)(x))
    path = save(model, (torch.randn(3, 3),), tmp_path / "model.pt2")
    with pytest.raises(opmux.UnsupportedError, match=op):
        runtime.load(path)
