"""Under torch.compile, tensors share memory, and are read from it, as they are in eager code."""

import numpy
import pytest
import torch
from model_checks import Function, assert_matches, eager
from torch._dynamo import graph_break


@pytest.fixture
def compile_(runtime):
    torch.compiler.reset()
    return lambda model: torch.compile(model, backend="opmux", options={"runtime": runtime})


def assert_as_eager(compiled, function, make_inputs):
    """`make_inputs` gives a tensor, and the inputs that are made from it."""
    outcomes = []
    for run in compiled, function:
        torch.manual_seed(0)
        base, inputs = make_inputs()
        results = [*eager(run, *inputs), base]
        outcomes.append([x.resolve_conj().resolve_neg() for x in results])
    assert_matches(*outcomes)


def test_inputs_that_overlap_in_some_calls(compile_):
    def step(a, b):
        a.mul_(3)
        return a - b, b[1:]

    compiled = compile_(step)
    for start in 4, 2, 0, 4:
        assert_as_eager(
            compiled, step, lambda start=start: (x := torch.randn(8), (x[:4], x[start:][:4]))
        )


VIEWS = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag[1:],
    "pairs": torch.view_as_real,
    "numbers again": lambda z: torch.view_as_complex(torch.view_as_real(z)[1:]),
    "conjugate": lambda z: z.conj(),
    "negated": lambda z: z.conj().imag,
}


@pytest.mark.parametrize("name", VIEWS)
def test_complex_views_share_memory_across_a_graph_break(name, compile_):
    def broken(z):
        doubled = z * 2
        parts = VIEWS[name](doubled), VIEWS[name](z)
        graph_break()
        return doubled, *parts

    def then_write(function):
        def run(z):
            doubled, *parts = function(z)
            return doubled, *(part.add_(3) for part in parts)

        return run

    assert_as_eager(
        then_write(compile_(broken)),
        then_write(broken),
        lambda: (z := torch.randn(5, dtype=torch.cfloat), (z[1:],)),
    )


def test_lazily_conjugated_and_negated_inputs(compile_):
    def use(z, x):
        return z * 2, z.imag, z[1:], z.conj(), x + 1, x[1:]

    compiled = compile_(use)
    for lazy in torch.conj, torch.detach:
        assert_as_eager(
            compiled,
            use,
            lambda lazy=lazy: (z := torch.randn(4, dtype=torch.cfloat), (lazy(z), lazy(z).imag)),
        )


def test_weights_that_are_not_just_their_storage(compile_):
    z, array = torch.randn(4, dtype=torch.cfloat), numpy.arange(8, dtype=numpy.float32)
    weights = z.conj(), z.conj().imag, torch.from_numpy(array[:4]), torch.from_numpy(array)
    model, x = Function(lambda m, x: [weight * x for weight in m.buffers()]), torch.randn(())
    for position, weight in enumerate(weights):
        model.register_buffer(f"weight{position}", weight)
    assert_matches(eager(compile_(model), x), eager(model, x))


def test_a_lone_view_has_its_strides_and_offset(compile_):
    def part(x):
        return (x + 1)[1:, ::2], x.sum(0).expand(3, -1)

    x = torch.randn(3, 4)
    for ours, theirs in zip(compile_(part)(x), part(x), strict=True):
        assert (ours.stride(), ours.storage_offset()) == (theirs.stride(), theirs.storage_offset())
        assert_matches(ours, theirs)


def test_results_can_be_resized(compile_):
    def grow(x):
        base = x + 1
        base.view(-1).resize_(x.numel() + 5)
        return base * 2

    for x in torch.randn(2), torch.randn(300_000):
        assert_matches(compile_(grow)(x), grow(x))
    assert compile_(lambda x: x + 1)(torch.ones(2)).resize_(9)[:2].tolist() == [2, 2]


@pytest.mark.parametrize("first", [0, 1])
def test_as_strided_counts_from_the_start_of_the_storage(first, compile_):
    def windows(x):
        return x.as_strided((2, 2), (2, 1), 1) + 0

    line, compiled = torch.arange(12.0), compile_(windows)
    for x in (line[:6].clone(), line[4:10], line[6:].clone(), line[9:])[first:]:
        assert_matches(compiled(x), windows(x))


def test_as_strided_with_the_strides_of_a_slice(compile_):
    def corner(x):
        return x.as_strided((2, 3), (x.stride(0), 1)) + 0

    table, compiled = torch.randn(9, 8), compile_(corner)
    for rows in 3, 5, 6:
        assert_matches(compiled(table[:rows, :4]), corner(table[:rows, :4]))
