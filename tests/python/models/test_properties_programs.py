"""Random graphs of views, writes in place and layers give what eager PyTorch gives."""

import copy
import random

import pytest
import torch
from torch import nn
from torch.nn import functional

SHAPE = (2, 4, 4, 4)

# Each takes the model and two earlier values, and gives a value of their shape.
STEPS = [
    lambda m, a, b: m.conv(a),
    lambda m, a, b: m.norm(m.conv(a)),
    lambda m, a, b: m.conv(a).add_(b).relu_(),
    lambda m, a, b: m.linear(a),
    lambda m, a, b: functional.silu(b + m.linear(a)),
    lambda m, a, b: (a @ b.transpose(2, 3) * 0.3).softmax(-1) @ b,
    lambda m, a, b: a * torch.rsqrt((a * a).mean(-1, keepdim=True) + 0.1),
    lambda m, a, b: a - b,
    lambda m, a, b: a.tanh(),
    lambda m, a, b: a.clone(),
    lambda m, a, b: a.contiguous(),
    lambda m, a, b: a.to(torch.float32),
    lambda m, a, b: functional.dropout(a, 0.5, training=False),
    lambda m, a, b: a.transpose(1, 3),
    lambda m, a, b: a.reshape(8, 16).view(SHAPE),
    lambda m, a, b: (a * 2).as_strided(SHAPE, (1, 2, 8, 32)) + 1,
    lambda m, a, b: a.relu_(),
    lambda m, a, b: a.add_(b * 0.5),
    lambda m, a, b: (a[:, 1:3].mul_(-1), a)[1],
    lambda m, a, b: torch.ones(SHAPE),
    lambda m, a, b: m.memory,
    lambda m, a, b: torch.cat([a[:1], b[1:]]),
]


class Chain(nn.Module):
    def __init__(self, chance):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.linear = nn.Linear(4, 4)
        nn.init.normal_(self.norm.running_mean)
        self.register_buffer("memory", torch.randn(SHAPE))
        self.steps = [
            (chance.choice(STEPS), max(n - chance.choice([0, 0, 1, 2]), 0), chance.randint(0, n))
            for n in range(10)
        ]
        self.results = [-1, chance.randrange(10), chance.randrange(10)]

    def forward(self, x):
        values = [x]
        for step, first, second in self.steps:
            values.append(step(self, values[first], values[second]))
        return [values[place] for place in self.results]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph(runtime, tmp_path, seed):
    torch.manual_seed(seed)
    model = Chain(random.Random(seed)).eval().requires_grad_(False)
    exported = torch.export.export(copy.deepcopy(model), (torch.randn(SHAPE),))
    if seed % 3 == 0:
        exported = exported.run_decompositions()
    torch.export.save(exported, tmp_path / "chain.pt2")
    for optimize in (True, False):
        program = runtime.load(tmp_path / "chain.pt2", optimize=optimize)
        eager = copy.deepcopy(model)
        for _ in range(2):
            x = torch.randn(SHAPE)
            given = x.clone()
            for ours, theirs in zip(program(given), eager(x), strict=True):
                error = (torch.from_dlpack(ours) - theirs).abs().max()
                assert error <= 1e-4 * theirs.abs().max()
            torch.testing.assert_close(given, x, atol=1e-4, rtol=1e-4)
