"""opmux compare, on planted miscompiles and on right rewrites that round differently."""

import math
from pathlib import Path

import architectures
import numpy as np
import pytest
import torch
from browser import evaluate_page
from command import opmux, report
from exported import Functional, save_model
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


@pytest.fixture
def miscompiled(test_plugins):
    """Gives the words and the environment under which `make(False)` runs as `make(True)`."""

    def plant(make, x):
        files = []
        for is_wrong in (False, True):
            torch.manual_seed(0)
            files.append(save_model(Path(f"model-{is_wrong}"), make(is_wrong), x))
        library = test_plugins.with_name("test-libraries") / "miscompile.so"
        return files[0], {"LD_PRELOAD": str(library), "MISCOMPILED_AS": str(files[1][0])}

    return plant


def sample(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def rms_norm(x, eps):
    return x * (x.pow(2).mean(-1, keepdim=True) + eps).rsqrt()


def batch_norm_eps(is_wrong):
    norm = nn.BatchNorm2d(8, eps=1e-4 if is_wrong else 1e-5)
    return nn.Sequential(nn.Conv2d(3, 8, 3), norm, nn.ReLU(), nn.Conv2d(8, 2, 1))


def rms_norm_eps(is_wrong):
    return Functional(lambda x: rms_norm(x, 2e-5 if is_wrong else 1e-5).tanh())


def other_gelu(is_wrong):
    return nn.Sequential(
        nn.Linear(16, 768), nn.Linear(768, 64), nn.GELU("tanh" if is_wrong else "none")
    )


def one_folded_element(is_wrong):
    table = torch.rand(3, 16, 16)
    table[1, 2, 3] += 1e-5 * is_wrong
    return Functional(lambda x, table: x + table.exp(), table=table)


def scale_in_bfloat16(is_wrong):
    return Functional(lambda x: functional.silu(x.bfloat16()) * (1.05 if is_wrong else 1.0))


def attention_scale(is_wrong):
    scale = 0.2501 if is_wrong else 0.25
    return Functional(lambda x: (x @ x.transpose(2, 3) * scale).softmax(-1) @ x)


def dropped_update(is_wrong):
    def count(x, total):
        if is_wrong:
            total.mul_(1)
        else:
            total.add_(1)
        return x.tanh()

    return Functional(count, total=torch.zeros(3))


def either(right, wrong):
    return lambda is_wrong: Functional(wrong if is_wrong else right)


def in_branch(function):
    return lambda x: torch.cond(x.sum() < 1e9, function, torch.cos, (x.sin(),)).sin()


PLANTED = {
    "batch norm's eps": (batch_norm_eps, "relu", "beyond rounding"),
    "RMS norm's eps": (rms_norm_eps, "mul", "beyond rounding"),
    "tanh for erf": (other_gelu, "gelu", "beyond rounding"),
    "one folded element": (one_folded_element, "exp", "at [1, 2, 3] is"),
    "attention's scale": (attention_scale, "matmul_1", "beyond rounding"),
    "5% in bfloat16": (scale_in_bfloat16, "mul", "beyond rounding"),
    "a dropped node": (either(lambda x: x.tanh().abs(), torch.tanh), "out0", "is -"),
    "a dropped write": (either(lambda x: (x.tanh(), x.neg_())[0], torch.tanh), "input ", "at ["),
    "a dropped update of a buffer": (dropped_update, "buffer total", "at [0] is"),
    "a wrong view": (
        either(lambda x: x.tanh().transpose(2, 3).exp(), lambda x: x.tanh().exp()),
        "exp",
        "at [",
    ),
    "a lost NaN": (either(torch.sqrt, lambda x: x.abs().sqrt()), "sqrt", "nan"),
    "a dtype": (either(torch.tanh, lambda x: x.double().tanh()), "tanh", "is float64[2, 3"),
    "a shape": (either(torch.tanh, lambda x: x[:1].tanh()), "tanh", "is float32[1, 3"),
    "an integer": (
        either(lambda x: x.long() + 2**60, lambda x: x.long() + (2**60 + 1)),
        "add",
        "at [",
    ),
    "in a branch": (
        either(in_branch(lambda x: x.sin() * 2), in_branch(lambda x: x.sin() * 2.001)),
        "cond/true_graph_0/mul",
        "beyond rounding",
    ),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_miscompile_is_named(miscompiled, fault):
    make, node, words = PLANTED[fault]
    files, environment = miscompiled(make, sample(2, 3, 16, 16))
    assert report("compare", *files)["rewrites"]["not_judged"] == 0
    result = report("compare", *files, status=1, **environment)
    found = result["first_miscompile"]
    assert found["node"].startswith(node)
    assert words in found["message"]
    assert found["at_load"] == (fault == "one folded element")
    assert (result["passed"], result["first_divergence"], result["objections"]) == (False, None, [])


def test_a_miscompile_shows_on_the_terminal_and_the_page(miscompiled):
    files, environment = miscompiled(batch_norm_eps, sample(2, 3, 16, 16))
    shown = opmux("compare", *files, "--html", "page.html", status=1, **environment).stdout
    # The later convolution gets the wrong input on both sides, and is not blamed.
    assert "Results against the saved graph: 3 passed, 1 failed, 0 not judged." in shown
    assert "MISCOMPILED first at node relu in 0" in shown
    assert "No divergence" not in shown
    seen = evaluate_page("page.html", "return document.body.innerText;")
    assert "opmux compare: miscompiled" in seen
    assert "opmux::fused_convolution, for the saved nodes up to aten::relu" in seen


def test_a_dropped_check_fails_it(miscompiled):
    def checked(x):
        torch._assert_async((x > 0).all(), "not positive")
        return x.tanh()

    files, environment = miscompiled(either(checked, torch.tanh), sample(9))
    (objection,) = report("compare", *files, status=1, **environment)["objections"]
    assert "the graph as it was saved fails" in objection


def assert_right(files):
    result = report("compare", *files)
    assert result["rewrites"]["passed"] > 1
    assert (result["rewrites"]["failed"], result["rewrites"]["not_judged"]) == (0, 0)


def spelled_out(x, weight):
    y = functional.linear(x, weight) + x
    y = 0.5 * y * (1 + torch.erf(y / math.sqrt(2)))
    y = rms_norm(y * y.sigmoid(), 1e-6) * weight[0]
    return (y @ y.transpose(2, 3) / 4).softmax(-1) @ y


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_fused_ops_that_round_less_pass(dtype):
    dtype = getattr(torch, dtype)
    model = Functional(
        lambda x, weight: spelled_out(x.to(dtype), weight), weight=sample(32, 32).to(dtype) / 4
    )
    assert_right(save_model(Path("m"), model, 2 * sample(2, 4, 96, 32)))


def test_a_folded_batch_norm_that_cancels_passes():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    model[0].bias.data.fill_(1e4)
    model[1].running_mean.fill_(1e4)
    model[1].running_var.fill_(1e-3)
    model[1].weight.data[::2] = -1
    assert_right(save_model(Path("m"), model, sample(2, 3, 64, 64)))


def test_random_numbers_are_taken_over():
    model = Functional(lambda x: (x + torch.randn(40)).flip(0) * torch.rand(40))
    result = report("compare", *save_model(Path("m"), model, sample(40)))
    assert result["rewrites"]["passed"] >= 5


def test_branches_and_loops_with_folded_nodes_pass():
    def model(x, weight):
        branches = (lambda x, w: x * x.sigmoid() * 3, lambda x, w: x + w * 2)
        y = torch.cond(x.sum() < 1e9, *branches, (x * weight.exp(), weight))
        step = (lambda i, y: i < 3, lambda i, y: (i + 1, (y * weight.exp()).tanh()))
        return torch.while_loop(*step, (torch.tensor(0), y))[1]

    assert_right(save_model(Path("m"), Functional(model, weight=sample(40)), sample(40)))


@pytest.mark.parametrize(
    ("name", "decomposed"),
    [("resnet50", False), ("unet", True), ("distilgpt2", False), ("llama", True), ("t5", False)],
)
def test_real_architectures_pass(name, decomposed, saved_architecture):
    file = saved_architecture(name)
    if decomposed:
        torch.export.save(torch.export.load(file).run_decompositions(), "m.pt2")
        file = "m.pt2"
    np.savez("m.npz", *architectures.build(name).args)
    assert_right([file, "m.npz"])
