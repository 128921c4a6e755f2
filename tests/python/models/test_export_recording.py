"""What torch.export alone records wrongly, and opmux.torch.export gets right or refuses."""

import collections
import types

import numpy
import pytest
import torch
from model_checks import Function, assert_matches, eager, exported, nodes_in
from torch import nn
from torch.export import Dim, ShapesCollection

import opmux

pytestmark = pytest.mark.filterwarnings("ignore:No complete tensor")


def holding(function, buffers=None, **attributes):
    model = Function(function)
    for name, tensor in (buffers or {}).items():
        model.register_buffer(name, tensor)
    for name, value in attributes.items():
        setattr(model, name, value)
    return model


EXAMPLES = {
    "one tensor twice": lambda model, x: (x[:4],) * 2,
    "overlapping": lambda model, x: (x[:4], x[2:6]),
    "a buffer and a parameter": lambda model, x: (model.total, model.linear.bias),
    "lazily negated": lambda model, x: ((x[:4] * 1j).conj().imag, x[4:]),
}


@pytest.mark.parametrize("kind", EXAMPLES)
@pytest.mark.parametrize("strict", [False, True])
def test_each_example_is_an_input_of_its_own(kind, strict, runtime, tmp_path):
    model = Function(lambda m, a, b: a - 2 * b + 3 * m.total + 4 * m.linear.bias)
    examples = EXAMPLES[kind](model, torch.randn(8))
    program = runtime.load(exported(model, examples, tmp_path, strict=strict))
    a, b = torch.randn(2, 4)
    assert_matches(program(a, b), eager(model, a, b))


def test_sizes_that_are_attached_to_an_example_stay_dynamic(runtime, tmp_path):
    model, x, shapes = Function(lambda _, a, b: a - 2 * b), torch.randn(3), ShapesCollection()
    shapes[x] = (Dim("length"),)
    a, b = torch.randn(2, 5)
    assert_matches(runtime.load(exported(model, (x, x), tmp_path, shapes))(a, b), a - 2 * b)


def test_a_lazily_conjugated_example(runtime, tmp_path):
    model, z = Function(lambda _, z: (z.imag * 2, z.conj() * z)), torch.randn(3, dtype=torch.cfloat)
    assert_matches(runtime.load(exported(model, (z.conj(),), tmp_path))(z), eager(model, z))


def odd_weights():
    z, array = torch.randn(4, dtype=torch.cfloat), numpy.arange(8, dtype=numpy.float32)
    return {
        "plain": z,
        "conjugated": z.conj(),
        "negated": z.conj().imag,
        "head": torch.from_numpy(array[:4]),
        "whole": torch.from_numpy(array),
        "empty": torch.ones(4)[2:2],
    }


@pytest.mark.parametrize("held_as", ["buffers", "parameters", "attributes"])
def test_weights_that_are_not_just_their_storage(held_as, runtime, tmp_path):
    weights = odd_weights()
    model = Function(lambda m, x: [getattr(m, name) * x for name in weights])
    for name, weight in weights.items():
        if held_as == "buffers":
            model.register_buffer(name, weight)
        else:
            setattr(model, name, nn.Parameter(weight) if held_as == "parameters" else weight)
    x = torch.randn(())
    assert_matches(runtime.load(exported(model, (x,), tmp_path))(x), eager(model, x))


def test_a_written_weight_that_the_file_would_part_from_another(tmp_path):
    array = numpy.zeros(8, dtype=numpy.float32)
    buffers = {"head": torch.from_numpy(array[:4]), "rest": torch.from_numpy(array[2:])}
    model = holding(lambda m, x: (m.head.add_(x), m.rest * 2), buffers)
    with pytest.raises(opmux.UnsupportedError, match="writes to head, whose memory rest shares"):
        exported(model, (torch.ones(4),), tmp_path)


def accumulate(m, x):
    old, m.kept = m.kept, m.kept * 0.5 + m.linear(x)
    return old, old[1:], m.kept * 2


def swap(m, x):
    m.a, m.b = m.b, m.a
    return x + m.a - 2 * m.b


def recur(m, x):
    m.state = (m.state[0] + x, m.state[0] * m.state[1] + 1)
    return m.state[1] * 1


def delay(m, x):
    m.queue.append(x)
    return m.queue.popleft()


def count(m, x):
    m.steps += 1
    m.cache.rows[0] = m.cache.rows[0] + x
    return m.cache.rows[0] / (m.steps + 1).item()


def through_alias(m, x):
    m.total.add_(x)
    return m.alias * 1


def with_alias():
    model = Function(through_alias)
    model.alias = model.total
    return model


def tabulate(m, x):
    if m.table is None:
        m.table = x.new_zeros(4)
        m.table[1:] = m.linear.bias[1:] + torch.tensor([1.0, 2, 3])
    m.seen = x * m.table
    return m.seen


STATEFUL = {
    "buffer": lambda: holding(accumulate, {"kept": torch.ones(4)}),
    "attribute": lambda: holding(accumulate, kept=torch.ones(4)),
    "submodule": lambda: nn.Sequential(holding(accumulate, {"kept": torch.ones(4)})),
    "swap": lambda: holding(swap, {"unset": None, "a": torch.ones(4), "b": torch.arange(4.0)}),
    "one tensor twice in a tuple": lambda: holding(recur, state=(torch.ones(4),) * 2),
    "queue": lambda: holding(delay, queue=collections.deque(torch.eye(4)[:2])),
    "counter and object": lambda: holding(
        count, steps=torch.tensor(0), cache=types.SimpleNamespace(rows=[torch.ones(4)])
    ),
    "alias of a buffer": with_alias,
    "table made once": lambda: holding(tabulate, table=None),
}


@pytest.mark.parametrize(
    ("kind", "strict"), [*((kind, False) for kind in STATEFUL), ("buffer", True), ("swap", True)]
)
def test_assigned_state_lasts_from_call_to_call(kind, strict, runtime, tmp_path):
    model, fresh = STATEFUL[kind](), STATEFUL[kind]()
    program = runtime.load(exported(model, (torch.ones(4),), tmp_path, strict=strict))
    assert (list(model._buffers), list(vars(model))) == (list(fresh._buffers), list(vars(fresh)))
    for x in torch.randn(4, 4):
        expected = eager(fresh, x)
        assert_matches(program(x), expected)
        assert_matches(eager(model, x), expected)


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_an_attribute_that_is_assigned_before_it_is_read_is_no_state(runtime, tmp_path):
    model, x = nn.utils.weight_norm(nn.Linear(4, 3)), torch.randn(2, 4)
    path = exported(model, (x,), tmp_path)
    assert_matches(runtime.load(path)(x), eager(model, x))
    assert not any("copy_" in node["target"] for node in nodes_in(path))


def grow(m, x):
    m.kept = torch.cat([m.kept, x])
    return m.kept.sum()


def start_late(m, x):
    difference = x - (x if m.unset is None else m.unset)
    m.unset = x
    return difference


def fill_late(m, x):
    m.unset = torch.zeros(4) if m.unset is None else m.unset
    m.unset[:2].add_(x[:2])
    return m.unset * 1


def draw_once(m, x):
    m.unset = torch.rand(4) if m.unset is None else m.unset
    return x * m.unset


def count_in_python(m, x):
    m.number += 1
    return x * (m.number > 5)


def join(m, x):
    y = m.kept.add_(x) + m.total
    m.kept = m.total = y * 2
    return y


def set_data(m, x):
    m.total.data = m.total + x
    return m.total * 1


NO_PROGRAM = {
    grow: "assigns self.kept, so that its next call would differ",
    start_late: "assigns self.unset",
    fill_late: "assigns self.unset",
    draw_once: "assigns self.unset",
    count_in_python: "assigns self.number",
    join: "self.kept, self.total, which share memory",
    set_data: r"\.data",
}


@pytest.mark.parametrize("function", NO_PROGRAM)
def test_state_that_a_program_cannot_keep_is_refused(function, tmp_path):
    model = holding(function, kept=torch.zeros(4), unset=None, number=0)
    with pytest.raises(opmux.UnsupportedError, match=NO_PROGRAM[function]):
        exported(model, (torch.ones(4),), tmp_path)
    assert (model.kept.tolist(), model.unset, model.number) == ([0] * 4, None, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.total.unsqueeze_(0) + x,
        lambda _, x: x.add_(1).t_() * 2,
        lambda _, x: ((y := x + 1).contiguous().t_(), y),
    ],
)
def test_a_change_of_shape_that_outlives_its_node_is_refused(function, tmp_path):
    with pytest.raises(opmux.UnsupportedError, match="changes the shape"):
        exported(Function(function), (torch.ones(4, 4),), tmp_path)


MAY_COPY = {
    "contiguous": lambda x: x.contiguous(),
    "to": lambda x: x.to(memory_format=torch.contiguous_format),
    "float": lambda x: x.float(),
    "ravel": lambda x: x.ravel().view(x.shape),
    "reshape": lambda x: x.reshape(x.shape),
}


@pytest.mark.parametrize("name", MAY_COPY)
@pytest.mark.parametrize("strict", [False, True])
def test_a_copy_that_the_example_does_not_need_is_recorded(name, strict, tmp_path):
    model = Function(lambda _, x: MAY_COPY[name](x).mul_(2) + x)
    path = exported(model, (torch.ones(1, 2, 3, 4),), tmp_path, strict=strict)
    assert not any("alias" in node["target"] for node in nodes_in(path))
    ours = torch.randn(1, 2, 3, 4).contiguous(memory_format=torch.channels_last)
    theirs = ours.clone()
    # PyTorch runs the file here, so that only the recording is judged.
    assert_matches([torch.export.load(path).module()(ours), ours], [model(theirs), theirs])


def test_a_decomposition_takes_other_strides_than_the_example_has(tmp_path):
    model = Function(lambda _, x: (nn.functional.instance_norm(x), torch.channel_shuffle(x, 2)))
    path = exported(model, (torch.ones(2, 4, 3, 3),), tmp_path)
    x = torch.randn(2, 4, 3, 3).contiguous(memory_format=torch.channels_last)
    assert_matches(torch.export.load(path).module()(x), model(x))


def test_a_decomposition_names_the_function_that_it_comes_from(tmp_path):
    model = Function(lambda _, x: nn.functional.huber_loss(x.as_strided([2], [2]), x[:2]))
    nodes = nodes_in(exported(model, (torch.ones(4),), tmp_path))
    functions = [node["metadata"]["torch_fn"].rpartition(".")[2] for node in nodes]
    assert functions[0] == "as_strided"
    assert set(functions[2:]) == {"huber_loss"}


def test_arithmetic_on_sizes_that_a_file_has_no_node_for(runtime, tmp_path):
    def scaled(_, x):
        n = x.shape[0]
        return x * round(n / 4), x * abs(n - 5)

    model, any_length = Function(scaled), (({0: Dim.AUTO},),)
    program = runtime.load(exported(model, (torch.ones(9),), tmp_path, any_length))
    for x in map(torch.ones, range(2, 12)):
        assert_matches(program(x), eager(model, x))
    with pytest.raises(opmux.UnsupportedError, match="output that is a bool"):
        exported(Function(lambda _, x: x.shape[0] > 4), (torch.ones(9),), tmp_path, any_length)


def test_a_decomposition_computes_the_smaller_of_two_sizes(runtime, tmp_path):
    def rows(_, x):
        return torch.vmap(lambda row: row.new_ones(torch.sym_min(5, row.shape[0])) * row.sum())(x)

    model = Function(rows)
    program = runtime.load(exported(model, (torch.ones(2, 9),), tmp_path, (({1: Dim.AUTO},),)))
    for x in torch.randn(2, 4), torch.randn(2, 11):
        assert_matches(program(x), eager(model, x))


LAYOUT_QUESTIONS = {
    "is_contiguous": lambda x: x.is_contiguous(),
    "stride": lambda x: x.stride(-1) == 1,
    "of a result": lambda x: (x + 1).is_contiguous(),
}


@pytest.mark.parametrize("question", LAYOUT_QUESTIONS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_branch_on_strides_refuses_other_strides(question, dynamic, runtime, tmp_path):
    model = Function(lambda _, x: x + 1 if LAYOUT_QUESTIONS[question](x) else x - 1)
    x = torch.randn(5, 4)
    shapes = (({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},),) if dynamic else None
    program = runtime.load(exported(model, (x,), tmp_path, shapes))
    like_the_example = torch.randn(9, 6)[2:] if dynamic else torch.randn(7, 4)[2:]
    assert_matches(program(like_the_example), like_the_example + 1)
    with pytest.raises(opmux.Error, match="strides"):
        program(x.T.contiguous().T)
