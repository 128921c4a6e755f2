"""A run with sizes that it has seen replays the first one's kernels, and must still be right."""

import copy
import threading

import pytest
import torch
from exported import Functional
from model_checks import assert_matches, save
from torch import nn
from torch.export import Dim
from torch.nn import functional

import opmux
import opmux.torch


def assert_same_runs(runtime, folder, model, *calls, decomposed=False, dynamic=None):
    """Each call, twice over, gives what the model gives, and leaves the inputs as it does."""
    shapes = None if dynamic is None else (dynamic,)
    example = copy.deepcopy(calls[0])
    path = save(copy.deepcopy(model), example, folder / "m.pt2", decomposed, dynamic_shapes=shapes)
    for optimize in (True, False):
        program, eager = runtime.load(path, optimize=optimize), copy.deepcopy(model)
        for call in calls * 2:
            ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
            with torch.no_grad():
                assert_matches([program(*ours), ours], [eager(*theirs), theirs])


def scripted(test_plugins, folder, mode):
    (folder / "opmux.toml").write_text(f"[plugins.scripted.options]\nmode = '{mode}'\n")
    return opmux.Runtime(config=folder / "opmux.toml", plugins=[test_plugins / "scripted.so"])


def assign(x, mask, value):
    y = x * 2
    y[mask] = value
    return y + 1


DEPENDS_ON_DATA = {
    "a tensor of one element that is cast": lambda x, s: (x * s.double().sum(), x + s[0].long()),
    "one that a 16-bit product keeps wide": lambda x, s: (x.half() * s[0]).float() * 0 + s[0],
    "a number that is read": lambda x, s: (x * s[0].item()).tanh() + x,
    "a value that fills a mask": lambda x, s: assign(x, x > 0, s[0]),
    "a shape": lambda x, s: (x[x > s[0]] * 2, x[x > s[0]].sum() + x),
    "a view": lambda x, s: ((y := x + 1)[: (s > 0).sum().item()].mul_(2).sum(), y.exp()),
    "a branch": lambda x, s: torch.cond(s[0] > 0, torch.sin, torch.cos, (x * 2,)).relu() + x,
}


@pytest.mark.parametrize("function", DEPENDS_ON_DATA.values(), ids=DEPENDS_ON_DATA)
def test_what_core_reads_from_the_data_is_read_again(runtime, tmp_path, function):
    numbers = [0.5, 1.0], [-1.3, 2.0], [2.7, -1.0], [-2.0, -4.0]
    calls = [(torch.randn(3, 4), torch.tensor(pair)) for pair in numbers]
    assert_same_runs(runtime, tmp_path, Functional(function), *calls)


def test_an_integer_input_may_differ_in_each_run(runtime, tmp_path):
    model = Functional(lambda x, k: ((x + 1)[:k].sum(0) * x, x[:k]))
    calls = [(torch.randn(9, 2), k) for k in (3, 5, 2, 8)]
    assert_same_runs(runtime, tmp_path, model, *calls, dynamic=(None, Dim.DYNAMIC))


def test_inputs_that_once_shared_memory_need_not_later(runtime, tmp_path):
    a, b, line = torch.randn(4), torch.randn(4), torch.randn(6)
    path = save(Functional(lambda a, b: a - 2 * b), (a, b), tmp_path / "m.pt2")
    program = runtime.load(path)
    for x, y in [(a, a), (a, b), (line[2:], line[:4]), (b, a)]:
        assert_matches(program(x, y), x - 2 * y)


def test_a_constant_input_may_be_another_in_the_next_run(runtime, tmp_path):
    x = torch.randn(5, 8)
    program = runtime.load(save(Functional(functional.linear), (x, x + 1), tmp_path / "m.pt2"))
    for weight in torch.randn(3, 5, 8):
        assert_matches(program(x, runtime.constant(weight)), functional.linear(x, weight))


def test_each_run_has_outputs_and_random_numbers_of_its_own(runtime, tmp_path):
    model = Functional(lambda x: (x * 2, torch.rand(64) + x[0]))
    program = runtime.load(save(model, (torch.ones(2),), tmp_path / "m.pt2"))
    runs = [program(torch.full((2,), float(n))) for n in range(4)]
    assert [doubled.tolist() for doubled, _ in runs] == [[2.0 * n] * 2 for n in range(4)]
    assert len({round(noise.tolist()[0] - n, 4) for n, (_, noise) in enumerate(runs)}) == 4


def test_a_kernel_may_decline_or_fail_on_later_data(test_plugins, tmp_path):
    runtime = scripted(test_plugins, tmp_path, "by_the_data")
    model = Functional(lambda x: ((y := (x + 1).t()).relu() * 3 + y, (x * 2).relu()))
    calls = [(torch.tensor([[first, -2.0], [3.0, 4.0]]),) for first in (1.0, -5.0, 2.0)]
    assert_same_runs(runtime, tmp_path, model, *calls)
    program = runtime.load(tmp_path / "m.pt2")
    program(*calls[0])
    with pytest.raises(opmux.Error, match=r"node 'relu'.*aten::relu.*unlucky \(in scripted\)"):
        program(torch.full((2, 2), 12.0))
    assert_matches(program(*calls[2]), model(*calls[2]))


def test_core_adapts_a_constant_once(test_plugins, tmp_path):
    # This kernel takes no strides, and gives the number of times that it has prepared its input.
    runtime = scripted(test_plugins, tmp_path, "counts_preparations")
    columns = runtime.constant(torch.randn(3, 4).t())
    assert [runtime.call("aten::relu", columns).tolist()[0][0] for _ in range(3)] == [1, 1, 1]


def test_threads_share_a_program_at_several_sizes(runtime, tmp_path):
    model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 4))
    shapes = ({0: Dim("batch")},)
    path = save(model, (torch.randn(3, 16),), tmp_path / "m.pt2", dynamic_shapes=shapes)
    program, results = runtime.load(path), []

    def work(inputs):
        results.extend((x, program(x)) for x in inputs)

    batches = [[torch.randn(1 + n % 80, 16) for n in range(i, 240, 3)] * 3 for i in range(4)]
    threads = [threading.Thread(target=work, args=(inputs,)) for inputs in batches]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == sum(map(len, batches))
    for x, outputs in results:
        assert_matches(outputs, model(x).detach())


def test_many_values_that_are_alive_at_once_keep_their_places(runtime, tmp_path):
    model = Functional(lambda x: torch.cat([(x[: 1 + n % 7] * n).sin() + 1 for n in range(300)]))
    assert_same_runs(runtime, tmp_path, model, (torch.randn(7, 5),))


@pytest.mark.parametrize("decomposed", [False, True])
def test_each_expert_gets_its_own_tokens_in_each_run(runtime, tmp_path, decomposed):
    def mix(x, experts):
        chosen, y = functional.one_hot(x.argmax(1), 3).t(), torch.zeros_like(x)
        for index in range(3):
            (rows,) = torch.where(chosen[index])
            y.index_add_(0, rows, x[rows] @ experts[index].clone().tril_())
        return y

    model, calls = Functional(mix, experts=torch.randn(3, 3, 3)), torch.randn(3, 1, 6, 3)
    assert_same_runs(runtime, tmp_path, model, *map(tuple, calls), decomposed=decomposed)


def test_a_branch_within_a_branch_is_exported(runtime, tmp_path):
    def inner(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    model = Functional(lambda x: torch.cond(x[0] > 0, inner, torch.neg, (x,)))
    opmux.torch.export(model, (torch.ones(2),), tmp_path / "m.pt2")
    program = runtime.load(tmp_path / "m.pt2")
    for x in torch.tensor([[1.0, 1.0], [1.0, -3.0], [-1.0, 2.0]]):
        assert_matches(program(x), model(x))
