"""opmux.torch.export."""

import gc
import math
import re
import resource

import architectures
import pytest
import torch
from cuda_checks import run_as_on_cuda
from model_checks import Function, assert_matches, eager, exported, nodes_in
from strangers import ROOT
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.nn import functional
from torch.nn.attention.flex_attention import flex_attention

import opmux
import opmux.torch._decompose

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention")
ANY_ROWS = (({0: Dim("rows", min=3, max=50)},),)


def ops_in(path):
    return [node["target"].split(".")[-2] for node in nodes_in(path)]


@pytest.mark.parametrize("name", architectures.OTHERS)
def test_other_architectures(name, runtime, tmp_path):
    case = architectures.build(name)
    path = exported(case.model, case.args, tmp_path)
    assert_matches(runtime.load(path)(*case.args), case.expected())
    assert_matches(run_as_on_cuda(path, case.args), case.expected())


def test_the_example_in_the_manual(in_temporary_folder):
    page = (ROOT / "docs/python.md").read_text()
    exec(re.search(r"## Programs\s+```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert ops_in("model.pt2") == ["linear", "mish"]


def test_only_what_opmux_lacks_is_decomposed(tmp_path):
    model = Function(
        lambda m, x: torch.special.log1p(functional.layer_norm(m.linear(x), [4]).relu_())
    )
    path = exported(model, torch.ones(2, 4), tmp_path)
    assert ops_in(path) == ["linear", "layer_norm", "relu_", "log1p"]


def in_place(model, x):
    y = (x * 2).clamp_min_(0).unsqueeze_(0).transpose_(1, 2)
    y[0].addcmul_(x.T, x.T)
    y.narrow(1, 0, 2).zero_()
    return y, model.total.lerp_(x[0], 0.5) + 1


def written_result(_, x):
    """Were the result of the decomposition `x` itself, `x` would change."""
    return torch.nansum(x.long(), 1), x.float_power(1).add_(1), x.nan_to_num().mul_(2), x + 0


def without_gradients(_, x):
    with torch.no_grad():
        return x.triu()


def rotary(_, x):
    turns = torch.polar(torch.ones_like(x[:, :2]), x[:, :2])
    return torch.view_as_real(torch.view_as_complex(x.view(-1, 2, 2)) * turns.conj())


def chosen_rows(_, x):
    (rows,) = torch.where(x[:, 0] > 0)
    return x[rows].triu(), x.gt(0).argwhere()


ANY_SIZE = {
    "in_place": in_place,
    "written_result": written_result,
    "without_gradients": without_gradients,
    "rotary": rotary,
    "adjoint": lambda _, x: torch.complex(x, x * 2).mH * 2,
    "chosen_rows": chosen_rows,
    "cond": lambda _, x: torch.cond(
        x.sum() > 0, torch.triu, lambda y: functional.huber_loss(y, -y, reduction="none"), (x,)
    ),
    "while_loop": lambda _, x: while_loop(
        lambda i, y: i < 3, lambda i, y: (i + 1, y.triu() * 2), (torch.tensor(0), x)
    ),
    "vmap": lambda _, x: torch.vmap(lambda row: row.dot(row) * row)(x),
    "sizes": lambda _, x: (x.new_zeros(x.shape[0] * 2 + 1), functional.unfold(x[None, None], 2)),
    "rounding": lambda _, x: [x.new_ones(to(x.shape[0] * 0.7)) for to in (math.floor, math.ceil)],
    "resizing": lambda _, x: functional.interpolate(x[None], scale_factor=1.5, mode="linear"),
    "spectra": lambda _, x: (torch.fft.fft2(x).imag, torch.fft.ifft(x * 1j + 1)),
}


@pytest.mark.parametrize("name", ANY_SIZE)
def test_decompositions_keep_a_size_dynamic(name, runtime, tmp_path):
    model = Function(ANY_SIZE[name])
    program = runtime.load(exported(model, (torch.randn(5, 4),), tmp_path, ANY_ROWS))
    for x in torch.randn(7, 4) + 0.5, torch.randn(3, 4) - 0.5:
        assert_matches(program(x.clone()), eager(model, x))


FIXED_SIZE = {
    "scan": lambda _, x: scan(lambda sum, row: (sum + row, sum * row), torch.ones(4), x),
    "running": lambda _, x: (x.cumprod(0), x.cummax(0), x.cummin(1), x.logcumsumexp(0)),
    "order": lambda _, x: (x.median(), x.median(1), x.kthvalue(2, 0)),
    "counting": lambda _, x: (
        torch.searchsorted(x[0].sort()[0], x, right=True),
        x.histc(4, -1, 1),
        functional.one_hot(x.argmax(1), 4),
    ),
    "pooling": lambda _, x: [
        functional.adaptive_max_pool2d(x[None], size, True) for size in (1, (5, 2), (2, 3))
    ],
    "products": lambda _, x: functional.bilinear(x, x, x.repeat(2, 1)[:8].view(2, 4, 4)),
    "flex_attention": lambda _, x: flex_attention(
        *[x[None, None]] * 3, score_mod=lambda score, batch, head, q, k: score + (q - k)
    ),
}


@pytest.mark.parametrize("name", FIXED_SIZE)
def test_ops_that_pytorch_does_not_decompose(name, runtime, tmp_path):
    model = Function(FIXED_SIZE[name])
    program = runtime.load(exported(model, (torch.randn(5, 4),), tmp_path))
    x = torch.randn(5, 4)
    assert_matches(program(x), eager(model, x))


@pytest.mark.parametrize("strict", [False, True])
def test_autocast_regions_become_casts(strict, runtime, tmp_path):
    def mixed(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            low, product = model.linear(x), torch.einsum("ij,kj->ik", x, x)
            with torch.autocast("cpu", enabled=False):
                full = model.linear(x)
        return full, low.triu().float(), product

    model, x = Function(mixed), torch.randn(5, 4)
    full, *low = runtime.load(exported(model, (x,), tmp_path, strict=strict))(x)
    assert_matches(full, eager(model, x)[0])
    assert_matches(low, eager(model, x)[1:], bound=torch.finfo(torch.bfloat16).eps)


def test_keyword_inputs_and_pytorch_reads_the_file(runtime, tmp_path):
    case = architectures.build("multihead_attention")
    path = exported(case.model, (), tmp_path, kwargs=case.inputs)
    assert_matches(runtime.load(path)(**case.inputs), case.expected())
    assert_matches(eager(torch.export.load(path).module(), **case.inputs), case.expected())


@torch.library.custom_op("tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


doubled.register_fake(torch.empty_like)


def test_what_a_decomposition_assumes_of_a_size_is_checked(runtime, tmp_path, monkeypatch):
    monkeypatch.setitem(
        opmux.torch._decompose._OWN,
        torch.ops.tests.doubled.default,
        lambda x: x + x if x.shape[0] < 10 else x * 2,
    )
    model = Function(lambda _, x: doubled(x))
    program = runtime.load(exported(model, (torch.randn(5, 4),), tmp_path, ANY_ROWS))
    x = torch.randn(7, 4)
    assert_matches(program(x), x * 2)
    with pytest.raises(opmux.Error, match="doubled was decomposed for sizes"):
        program(torch.randn(20, 4))
    with pytest.raises(opmux.UnsupportedError, match="scan with a dynamic size"):
        exported(Function(FIXED_SIZE["scan"]), (x,), tmp_path, ANY_ROWS)


def test_one_error_names_all_that_cannot_be_expressed_and_the_file_is_kept(tmp_path):
    def lacking(model, x):
        numbers = torch.view_as_complex(x.view(-1, 2)).conj()
        x.add_(1)
        return model.inner(x), torch.special.airy_ai(x), x.to(torch.float8_e5m2fnuz), numbers * 2

    model = Function(lacking)
    model.inner = nn.Sequential(Function(lambda _, x: torch.linalg.svdvals(x)))
    (tmp_path / "model.pt2").write_text("older")
    with pytest.raises(opmux.UnsupportedError) as raised:
        exported(model, (torch.ones(4, 4),), tmp_path)
    for part in "svdvals", "at inner.0", "airy_ai", "float8_e5m2fnuz", "is written to":
        assert part in str(raised.value)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]


def test_failures_are_opmux_errors_and_leave_no_file(tmp_path):
    x = torch.ones(4)
    with pytest.raises(opmux.UsageError, match="cannot export"):
        exported(Function(lambda _, x: x if x.sum() > 0 else -x), (x,), tmp_path)
    with pytest.raises(opmux.FileError, match="absent"):
        exported(nn.ReLU(), (x,), tmp_path / "absent")
    (tmp_path / "model.pt2").mkdir()
    with pytest.raises(opmux.FileError, match="is a folder"):
        exported(nn.ReLU(), (x,), tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["model.pt2"]


def test_a_write_that_fails_halfway_keeps_the_older_file(tmp_path):
    (tmp_path / "model.pt2").write_text("older")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(opmux.FileError, match="too large"):
            exported(nn.Linear(400, 400), torch.ones(400), tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    gc.collect()  # PyTorch's writer must die quietly
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]


def test_a_loaded_program_survives_a_new_export_to_its_file(runtime, tmp_path):
    old, new, x = nn.Embedding(9, 4), nn.Embedding(9, 4), torch.arange(9)
    programs = [runtime.load(exported(model, (x,), tmp_path)) for model in (old, new)]
    assert_matches([program(x) for program in programs], [eager(old, x), eager(new, x)])
