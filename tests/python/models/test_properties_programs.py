"""Random graphs of views, writes in place and layers give what eager PyTorch gives.

That covers the values, the order of each output's dims, which outputs and inputs share memory, and
what the inputs hold afterwards, for inputs of several sizes and layouts.
"""

import copy
import random

import pytest
import torch
from graph_backends import graph_runtimes
from torch import nn
from torch.nn import functional

import opmux
import opmux.torch

IMAGE = (4, 4, 4)

# Each takes the model and two earlier values, and gives a value of their shape.
STEPS = [
    lambda m, a, b: m.conv(a),
    lambda m, a, b: m.norm(m.conv(a)),
    lambda m, a, b: m.conv(a).add_(b).relu_(),
    lambda m, a, b: m.linear(a),
    lambda m, a, b: functional.silu(b + m.linear(a)),
    lambda m, a, b: (m.linear(a), a.mul_(0.5))[0].relu(),
    lambda m, a, b: functional.silu(m.gate(a)) * m.up(a).tanh(),
    lambda m, a, b: (m.gate(a), b.mul_(0.5))[0] - m.up(a),
    lambda m, a, b: a * b.cos() + torch.cat([-a[..., 2:], a[..., :2]], -1) * b.sin(),
    lambda m, a, b: (a @ b.transpose(2, 3) * 0.3).softmax(-1) @ b,
    lambda m, a, b: a * torch.rsqrt((a * a).mean(-1, keepdim=True) + 0.1),
    lambda m, a, b: a - b,
    lambda m, a, b: a.tanh(),
    lambda m, a, b: a * b.sum().double().tanh(),
    lambda m, a, b: a + b[b > 0].sum().tanh(),
    lambda m, a, b: a.clone(),
    lambda m, a, b: a.contiguous(),
    lambda m, a, b: a.to(torch.float32),
    lambda m, a, b: functional.dropout(a, 0.5, training=False),
    lambda m, a, b: a.transpose(1, 3),
    lambda m, a, b: a.permute(0, 2, 3, 1),
    lambda m, a, b: a.flatten(1).unflatten(1, IMAGE),
    lambda m, a, b: torch.cat([a, b], 1)[:, 2:6],
    lambda m, a, b: a.relu_(),
    lambda m, a, b: a.add_(b * 0.5),
    lambda m, a, b: (a[:, 1:3].mul_(-1), a)[1],
    lambda m, a, b: (a[:, 0].copy_(b[:, 1] * 2), a)[1],
    lambda m, a, b: torch.full_like(a, 1.0),
    lambda m, a, b: a + m.memory,
    lambda m, a, b: a + m.memory.mul_(0.5).add_(b.sum(0).tanh()),
    lambda m, a, b: (a * m.memory[1], m.memory[1].copy_(b.sum((0, 1)).tanh()))[0],
    lambda m, a, b: a - m.memory.transpose(0, 1).index_copy_(0, m.rows, b.sum(0)[:2].tanh()),
]
# These hold for the example's sizes and strides only.
FIXED_STEPS = [
    lambda m, a, b: (a * 2).as_strided(a.shape, (1, 2, 8, 32)) + 1,
    lambda m, a, b: m.pair,
]

LAYOUTS = [
    lambda n: torch.randn(n, *IMAGE),
    lambda n: torch.randn(n + 1, 4, 6, 8)[1:, :, 1:5, ::2],
    lambda n: torch.randn(n, 1, 4, 4).expand(n, *IMAGE),
    lambda n: torch.randn(n, *IMAGE).transpose(2, 3),
    lambda n: torch.randn(n, *IMAGE).permute(0, 3, 1, 2),
]


class Chain(nn.Module):
    def __init__(self, chance, steps):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.linear = nn.Linear(4, 4)
        self.gate, self.up = nn.Linear(4, 4), nn.Linear(4, 4, bias=False)
        nn.init.normal_(self.norm.running_mean)
        self.register_buffer("memory", torch.randn(IMAGE))
        self.register_buffer("pair", torch.randn(2, *IMAGE))
        self.register_buffer("rows", torch.tensor([3, 1]))
        self.steps = [
            (chance.choice(steps), max(n - chance.choice([0, 0, 1, 2]), 0), chance.randint(0, n))
            for n in range(1, 11)
        ]
        self.results = [-1, chance.randrange(12), chance.randrange(12)]

    def forward(self, x, y):
        values = [x, y]
        for step, first, second in self.steps:
            values.append(step(self, values[first], values[second]))
        return [values[place] for place in self.results]


def order_of(tensor):
    steps = [dim for dim in range(4) if tensor.size(dim) > 1 and tensor.stride(dim) > 0]
    return sorted(steps, key=tensor.stride) if tensor.numel() else []


def addresses(tensor):
    places = torch.zeros((), dtype=torch.long)
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        places = places[..., None] + torch.arange(size) * stride
    return set((places * 4 + tensor.data_ptr()).flatten().tolist())


def sharing(tensors):
    """How many elements each pair has in common."""
    places = [addresses(tensor) for tensor in tensors]
    return [[len(a & b) for b in places] for a in places]


def assert_same_run(program, eager, inputs):
    """Returns False, having run only the model, if that refuses to write to an expanded tensor."""
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    try:
        expected = [*eager(*theirs), *theirs]
    except RuntimeError as error:
        if "single memory location" not in str(error):
            raise
        return False
    results = [*map(torch.from_dlpack, program(*ours)), *ours]
    for result, wanted in zip(results, expected, strict=True):
        scale = max(float(wanted.abs().max()), 1) if wanted.numel() else 0
        torch.testing.assert_close(result, wanted, rtol=0, atol=1e-4 * scale)
        assert order_of(result) == order_of(wanted)
    assert sharing(results) == sharing(expected)
    return True


def chain(seed, steps):
    torch.manual_seed(seed)
    return Chain(random.Random(seed), steps).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def programs(runtime, tmp_path_factory):
    """Loads a folder's model as it was saved, optimised, and in several backends' subgraphs."""
    runtimes = [runtime, *graph_runtimes(tmp_path_factory.mktemp("configs"))]

    def load(folder):
        file = folder / "chain.pt2"
        return [runtime.load(file, optimize=False), *(one.load(file) for one in runtimes)]

    return load


@pytest.mark.parametrize("seed", range(30))
def test_a_random_graph_of_fixed_sizes(programs, tmp_path, seed):
    model = chain(seed, STEPS + 2 * FIXED_STEPS)
    exported = torch.export.export(copy.deepcopy(model), (LAYOUTS[0](2), LAYOUTS[0](2)))
    if seed % 2 == 0:
        exported = exported.run_decompositions()
    torch.export.save(exported, tmp_path / "chain.pt2")
    for program in programs(tmp_path):
        eager = copy.deepcopy(model)
        # The first run makes the binding that the others replay.
        for _ in range(3):
            assert assert_same_run(program, eager, (LAYOUTS[0](2), LAYOUTS[0](2)))


@pytest.mark.parametrize("seed", range(100, 140))
def test_a_random_graph_on_other_sizes_and_strides(programs, tmp_path, seed):
    model = chain(seed, STEPS)
    batch = {0: torch.export.Dim("batch")}
    example = LAYOUTS[0](3), LAYOUTS[0](3)
    # A plain export leaves out each contiguous() that the example does not need.
    opmux.torch.export(copy.deepcopy(model), example, tmp_path / "chain.pt2", (batch, batch))
    chance = random.Random(seed)
    for program in programs(tmp_path):
        eager, compared = copy.deepcopy(model), 0
        # There are enough kinds of input that the later ones get no binding at first sight.
        kinds = [(n, chance.choice(LAYOUTS), chance.choice(LAYOUTS)) for n in [0, 1, 2, 3, 5] * 3]
        for n, first, second in [*kinds, *kinds[:4], *kinds[-2:], *kinds[-2:]]:
            if assert_same_run(program, eager, (first(n), second(n))):
                compared += 1
            else:
                eager = copy.deepcopy(model)
                program.reset()
        assert compared > 0


def test_the_model_s_own_as_strided_refuses_other_strides_than_the_example_s(programs, tmp_path):
    model = chain(0, FIXED_STEPS[:1])
    opmux.torch.export(model, (LAYOUTS[0](2), LAYOUTS[0](2)), tmp_path / "chain.pt2")
    for program in programs(tmp_path):
        with pytest.raises(opmux.UsageError, match="addresses the memory of its input"):
            program(LAYOUTS[3](2), LAYOUTS[3](2))
