"""torch.compile(model, backend="opmux")."""

import copy
import math
import subprocess
import sys
import tempfile

import architectures
import pytest
import torch
from model_checks import Function, assert_matches, eager
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import opmux


class Counting(opmux.Runtime):
    """Notes how many inputs each program takes. A weight that is not one of them is a constant."""

    def __init__(self):
        super().__init__()
        self.loads = []


@pytest.fixture
def counting(monkeypatch):
    torch.compiler.reset()
    runtime, load_graph = Counting(), opmux._core.load_graph

    def counted(*args):
        program = load_graph(*args)
        runtime.loads.append(len(program.inputs()))
        return program

    monkeypatch.setattr(opmux._core, "load_graph", counted)
    return runtime


@pytest.fixture
def compile_(counting):
    return lambda model, **more: torch.compile(
        model, backend="opmux", options={"runtime": counting}, **more
    )


@pytest.mark.parametrize("name", ["resnet50", "llama", "encoder_layer"])
def test_models_load_once_with_their_weights_as_constants(name, compile_, counting):
    case = architectures.build(name)
    compiled = compile_(case.model)
    with torch.inference_mode():
        assert_matches([compiled(*case.args) for _ in range(3)], [case.expected()] * 3)
    # An embedding's table is read where it is.
    assert counting.loads == [len(case.args) + (name == "llama")]


@pytest.mark.parametrize("need_weights", [False, True])
def test_the_fast_path_of_attention(need_weights, compile_):
    model = architectures.keep_scale(nn.MultiheadAttention(16, 2, batch_first=True)).eval()
    x = torch.randn(2, 9, 16)
    options = {"key_padding_mask": architectures.padding(), "need_weights": need_weights}
    assert_matches(*(eager(one, x, x, x, **options) for one in (compile_(model), model)))


def test_outputs_share_memory_as_in_pytorch(compile_):
    def views(model, x):
        y = model.convolution(x).relu()
        return y, y[:, 1], y.flatten(), x[0], model.convolution.weight[1:].detach()

    model, x = Function(views), torch.randn(2, 8, 6, 6)
    model.convolution = nn.Conv2d(8, 16, 3)
    ours, theirs = eager(compile_(model), x), eager(model, x)
    assert [view.stride() for view in ours] == [view.stride() for view in theirs]
    for tensor in ours[0], theirs[0], x, model.convolution.weight.data:
        tensor.add_(1)
    assert_matches(ours, theirs)


def test_the_backend_is_found_by_name_alone():
    code = "import torch; print(torch.compile(torch.neg, backend='opmux')(torch.ones(1)).item())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "-1.0\n"


def test_graph_breaks_keep_views_and_numbers(compile_, counting):
    def broken(model, x):
        y, rows, fresh = model.linear(x), x[1:].t(), torch.zeros(4)
        column = y[:, 0]
        torch._dynamo.graph_break()
        rows.mul_(2)
        column.add_(1)
        fresh += y[0]
        return (y * y.sum().item() if x.sum() > 0 else -y), fresh, x

    model = Function(broken)
    compiled = compile_(model)
    for x in torch.rand(3, 4), -torch.rand(3, 4), torch.rand(3, 4):
        ours = x.clone()
        results = eager(compiled, ours)
        assert_matches(results, eager(model, x))
        assert results[2] is ours
    assert len(counting.loads) >= 3


def test_dynamic_shapes_share_a_program(compile_, counting):
    model = Function(
        lambda m, x, n, scale: (
            m.linear(x).triu().view(x.shape[0] * 2, -1)[:n] * scale,
            torch.cat([x, x[:1]])[1:],
            x[1:],
        )
    )
    compiled = compile_(model, dynamic=True)
    for rows, n, scale in (5, 3, 0.5), (7, 2, 0.5), (9, 6, 0.5):
        x = torch.randn(rows, 4)
        assert_matches(eager(compiled, x, n, scale), eager(model, x, n, scale))
    assert len(counting.loads) == 1
    for x in torch.randn(4, 6).t(), torch.randn(4).expand(6, 4), torch.randn(1, 4):
        assert_matches(eager(compiled, x, 2, 1.5), eager(model, x, 2, 1.5))


def test_sizes_down_to_none_cause_no_warning(compile_, capfd):
    model = Function(lambda m, x, k: (m.linear(x)[:k], x.roll(k, 0), x.sum(0), x[k:], len(x) > k))
    compiled = compile_(model)
    for rows, k in (4, 2), (6, 3), (2, 7), (1, 1), (0, 0):
        x = torch.randn(rows, 4)
        assert_matches(eager(compiled, x, k), eager(model, x, k))
    assert "opmux" not in capfd.readouterr().err


def test_any_arithmetic_on_sizes(compile_):
    def numbers(x):
        n = x.shape[0]
        return [x * y for y in (round(n / 4), abs(n - 5), n ^ 3, math.log2(n), math.sin(n))]

    compiled = compile_(numbers, dynamic=True)
    for x in map(torch.ones, (2, 6, 10, 7)):
        assert_matches(compiled(x), numbers(x))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, s: (x * s).clamp(-s, s) + torch.full_like(x, s / 3),
        lambda x, s: functional.leaky_relu(x, s) + functional.layer_norm(x, [4], eps=s),
        lambda x, s: x.new_ones(math.ceil(s * 2)) * (s > 1),
    ],
)
def test_a_float_that_changes_is_never_stale(use, compile_):
    compiled, x = compile_(use), torch.randn(3, 4)
    for number in 0.5, 1.5, 2.25, 0.5:
        assert_matches(compiled(x, number), use(x, number))


def test_no_file_is_made(compile_, counting, monkeypatch, tmp_path):
    model, x = nn.Linear(4, 4), torch.randn(3, 4)
    eager(compile_(nn.ReLU()), x)  # PyTorch makes the folder of its own caches
    # A file in a folder that is not there cannot be made, even for a moment.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(torch.export, "save", None)
    assert_matches(eager(compile_(model), x), eager(model, x))
    assert counting.loads == [1, 1]
    assert not any(tmp_path.iterdir())
    with open("/proc/self/maps") as maps:
        assert str(tmp_path) not in maps.read()


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "through data": lambda layer: layer.weight.data[-1, -1].add_(1),
    "through NumPy": lambda layer: layer.bias.detach().numpy().fill(3),
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(4, 4)),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(4, 4))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_seen_at_once_and_then_packed_again(change, compile_, counting):
    model, x = nn.Linear(4, 4), torch.randn(3, 4)
    compiled = compile_(model)
    with torch.no_grad():
        before = compiled(x)
        CHANGES[change](model)
        assert not torch.allclose(model(x), before)
        assert_matches([compiled(x) for _ in range(6)], [model(x)] * 6)
    assert (len(counting.loads), counting.loads[-1]) == (3, 1)


@pytest.mark.parametrize("change", ["through data", "new parameter"])
@pytest.mark.parametrize("period", [1, 4])
def test_weights_that_keep_changing_cause_few_loads(change, period, compile_, counting):
    model, x = nn.Linear(4, 4), torch.randn(3, 4)
    compiled = compile_(model)
    with torch.no_grad():
        for step in range(60):
            if step % period == 0:
                CHANGES[change](model)
            assert_matches(compiled(x), model(x))
    assert len(counting.loads) <= 6


def test_modules_that_share_a_graph_keep_their_own_weights(compile_, counting):
    models, x = [nn.Linear(4, 4) for _ in range(3)], torch.randn(3, 4)
    compiled = [compile_(model) for model in models]
    for _ in range(5):
        assert_matches([eager(one, x) for one in compiled], [eager(one, x) for one in models])
    assert counting.loads.count(1) == 3


def test_buffers_and_inputs_are_updated(compile_):
    model = Function(lambda m, x: m.norm(m.linear(x.mul_(2))) + m.total.add_(x[0]))
    model.norm = nn.BatchNorm1d(4)
    twin, compiled = copy.deepcopy(model), compile_(model)
    ours = torch.randn(4, 3).t()
    theirs = ours.clone()
    for _ in range(3):
        assert_matches([eager(compiled, ours), ours], [eager(twin, theirs), theirs])
        assert_matches(model.state_dict(), twin.state_dict())


def test_autograd_learns_that_a_saved_tensor_was_overwritten(compile_):
    x = torch.ones(4)
    loss = (torch.ones(4, requires_grad=True) * x).sum()
    compile_(lambda x: x.add_(1))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_gradients_are_refused_rather_than_dropped(compile_):
    model = Function(lambda m, x, log: (m.linear(x), x.cos(), log.add_(m.linear.bias)))
    x, log = torch.randn(3, 4), torch.zeros(4)
    tracked, untracked, _ = compile_(model)(x, log)
    assert_matches([tracked, log], [model.linear(x), model.linear.bias])
    assert not untracked.requires_grad
    for result in tracked, log:
        with pytest.raises(opmux.UnsupportedError, match="is for inference"):
            (result.sum() + model.linear.weight.sum()).backward()


def test_checkpoints_vmap_out_forms_and_assertions(compile_):
    def mixed(model, x, out):
        torch._assert_async(x.amax() < 10, "too large")
        y = checkpoint(model.linear, x, use_reentrant=False)
        return torch.add(torch.vmap(lambda row: row.dot(row) * row)(y), 1, out=out)

    model, x, out = Function(mixed), torch.rand(3, 4), torch.empty(3, 4)
    compiled = compile_(model, fullgraph=True)
    assert eager(compiled, x, out) is out
    assert_matches(out, eager(model, x, torch.empty(3, 4)))
    with pytest.raises(opmux.Error, match="too large"):
        eager(compiled, x + 10, out)


def test_cond_and_autocast(compile_):
    model = Function(lambda m, x: torch.cond(x.sum() > 0, m.linear, lambda y: y.triu(), (x,)))
    compiled, x = compile_(model), torch.rand(3, 4)
    assert_matches([eager(compiled, x), eager(compiled, -x)], [eager(model.linear, x), -x.triu()])

    @torch.autocast("cpu", torch.bfloat16)
    def inside(x):
        y = model.linear(model.linear(x))
        return y, y.float(), torch.inner(x, x), torch.einsum("ij,kj", x, y), x.softmax(0)

    with torch.autocast("cpu", torch.bfloat16):
        results = eager(compile_(model.linear), x), eager(model.linear, x)
    for pair in results, (eager(compile_(inside), x), eager(inside, x)):
        assert_matches(*pair, bound=torch.finfo(torch.bfloat16).eps)


def test_failures_are_opmux_errors(compile_):
    x = torch.ones(3, 3)
    with pytest.raises(opmux.UnsupportedError, match="bessel_j0"):
        compile_(lambda x: torch.special.bessel_j0(x))(x)
    with pytest.raises(opmux.KernelError, match="out of range"):
        compile_(lambda x, rows: x[rows])(x, torch.tensor([7]))
    with pytest.raises(opmux.UsageError, match="only option"):
        torch.compile(lambda x: x + 1, backend="opmux", options={"fast": True})(x)
