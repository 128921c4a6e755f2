"""opmux compare, on plugins with planted faults and on right ones."""

import contextlib
import json
import os
import pty
import shlex
import subprocess
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from browser import evaluate_page
from command import bash, opmux, report
from exported import Functional, save_model
from strangers import SHAPES
from torch import nn

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

MARKUP = "</script><img src=x onerror=\"document['title']='hijacked'\">"


class Patient(nn.Module):
    """Each of its parts has an op in which the faulty plugin has a fault."""

    def __init__(self):
        super().__init__()
        self.parts = nn.Sequential(
            OrderedDict(
                widen=nn.Linear(12, 31),
                narrow=nn.Linear(31, 20, bias=False),
                blend=Functional(lambda x: torch.add(x, x.flip(0), alpha=3)),
                turn=Functional(lambda x, a, b: x * a.atan2(b), a=torch.rand(20), b=torch.rand(20)),
                squash=Functional(lambda x: x.abs().log1p() + (x * x + 2).log()),
                choose=Functional(lambda x: (x + 90).softmax(dim=-1)),
                count=Functional(
                    lambda x, votes: (100 * x).long() @ votes, votes=torch.randint(9, (20, 9))
                ),
                mask=Functional(lambda x: x.int() & x.int().t()),
            )
        )

    def forward(self, x):
        return self.parts(x)


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    torch.manual_seed(0)
    return save_model(tmp_path_factory.mktemp("models") / "patient", Patient(), torch.randn(9, 12))


@pytest.fixture
def planted(test_plugins):
    def flags(fault):
        Path("only.toml").write_text(f"[plugins.faulty.options]\nonly = {json.dumps(fault)}")
        return ["--load", test_plugins / "faulty.so", "--config", "only.toml"]

    return flags


def header_of(case):
    with np.load(case) as saved:
        return json.loads(saved["case"].tobytes())


@pytest.mark.parametrize(
    ("fault", "op", "module"),
    [
        ("skips the last terms", "aten::mm", "parts.narrow"),
        ("ignores alpha", "aten::add.Tensor", "parts.blend"),
        ("swaps operands", "aten::atan2", "parts.turn"),
        ("twice the bound", "aten::log", "parts.squash"),
        ("softmax without the maximum", "aten::_softmax", "parts.choose"),
        ("packs constants wrongly", "aten::mm", "parts.count"),
        ("checks only the first input", "aten::bitwise_and.Tensor", "parts.mask"),
    ],
)
def test_the_planted_op_is_named_and_replayed(patient, planted, fault, op, module):
    result = report("compare", *patient, *planted(fault), "--cases", "it's here", status=1)
    found = result["first_divergence"]
    assert (found["plugin"], found["op"], found["module"]) == ("faulty", op, module)
    assert found["at_load"] == (fault == "swaps operands")
    # Later kernels get wrong inputs, and are not blamed for them.
    assert result["counts"]["diverged"] == 1
    assert (result["warnings"], result["first_miscompile"], result["crash"]) == ([], None, None)
    assert "failed: output 0" in opmux(*shlex.split(found["replay"])[1:], status=1).stdout
    opmux("replay", found["case"], "--plugin", "portable")
    constants = [
        arg["tensor"]["constant"] for arg in header_of(found["case"])["args"] if "tensor" in arg
    ]
    assert any(constants) == (fault == "packs constants wrongly")


def test_the_terminal_shows_the_node_the_drift_and_a_shrunk_case(patient, planted):
    shown = opmux(
        "compare", *patient, *planted("twice the bound"), "--no-optimize", status=1
    ).stdout
    assert "DIVERGED first at node log in parts.squash" in shown
    assert "Drift from a whole run on portable" in shown
    assert "shrunk to (float32[1])" in shown
    assert shown.splitlines()[-1].startswith("  opmux replay ")


def test_the_drift_starts_at_the_fault(patient, planted):
    result = report("compare", *patient, *planted("ignores alpha"), status=1)
    nodes = result["nodes"]
    (first,) = [i for i, node in enumerate(nodes) if node["diverged"]]
    assert nodes[first]["node"] == result["first_divergence"]["node"]
    assert max(node["drift"] for node in nodes[:first]) < 1e-6
    assert (
        min(nodes[first]["drift"], nodes[first + 1]["drift"], result["outputs"][0]["drift"]) > 0.01
    )


def test_the_drift_of_an_output_is_that_between_two_runs():
    (output,) = report("compare", *SHAPES)["outputs"]
    tested, reference = (
        np.array(report("run", *SHAPES, *flags)["outputs"][0]["values"])
        for flags in ([], ["--backends", "portable", "--no-optimize"])
    )
    assert output["drift"] == pytest.approx(
        abs(tested - reference).max() / reference.max(), abs=0, rel=1e-9
    )


def test_a_fault_that_makes_a_later_op_fail(tmp_path, planted):
    lookup = Functional(
        lambda x, table: table[torch.add(x, x, alpha=-1).long()], table=torch.rand(3)
    )
    files = save_model(tmp_path / "lookup", lookup, torch.tensor([5.0, 6]))
    result = report("compare", *files, *planted("ignores alpha"), status=1)
    assert result["first_divergence"]["op"] == "aten::add.Tensor"
    assert "the model failed" in result["warnings"][0]


def test_a_folder_for_cases_is_checked_before_the_model_runs(patient, planted):
    Path("taken").write_text("a file")
    result = report("compare", *patient, *planted("ignores alpha"), "--cases", "taken", status=2)
    assert "cannot save cases in taken" in result["error"]
    assert Path("taken").read_text() == "a file"


def signs(dtype):
    parts = {"first": nn.Tanh(), "last": Functional(lambda x: (9 * x).to(dtype).sign())}
    return save_model(Path("signs"), nn.Sequential(OrderedDict(parts)), torch.randn(5, 20))


@pytest.mark.parametrize(
    ("fault", "dtype", "kind", "message"),
    [
        ("segfaults", "int8", "crash", "it died of signal 11 (Segmentation fault)"),
        ("aborts", "int16", "crash", "signal 6 (Aborted); last output: assertion failed"),
        ("exits with status 0", "int32", "crash", "it ended the process, with status 0"),
        ("hangs", "int64", "hang", "it hung for more than 1"),
    ],
)
def test_a_kernel_that_never_returns_is_named(planted, fault, dtype, kind, message):
    flags = [*planted(fault), "--timeout", 1 if kind == "hang" else 60]
    result = report("compare", *signs(getattr(torch, dtype)), *flags, status=1)
    found = result["crash"]
    place = [found[key] for key in ("node", "module", "plugin", "op", "dtype", "kind")]
    assert place == ["sign", "last", "faulty", "aten::sign", dtype, kind]
    assert message in found["message"]
    assert result["first_divergence"] == found
    assert result["counts"]["passed"] > result["counts"]["diverged"] == 1
    assert result["warnings"] == []
    assert found["case"].endswith(f"faulty-sign-{dtype}-model-{kind}.npz")
    opmux("replay", found["case"], "--plugin", "portable")


def test_a_crash_is_reported_from_pipes_and_on_the_page(planted, test_plugins):
    signs(torch.int8)
    planted("segfaults")
    shown = bash(
        f"cat signs.pt2 | opmux compare - <(cat signs.npz) --config <(cat only.toml) "
        f"--load {test_plugins}/faulty.so --html page.html",
        status=1,
    ).stdout
    assert "CRASHED at node sign in last\n  faulty aten::sign int8 (int8[5, 20])" in shown
    assert "warning" not in shown
    bash(shown.splitlines()[-1] + "; [ $? = 139 ]")
    seen = evaluate_page("page.html", "return document.body.innerText;")
    assert "faulty aten::sign int8 crashed, at node sign in last" in seen
    assert "signal 11" in seen


def test_a_plugin_that_crashes_while_loading_is_named(test_plugins):
    Path("c.toml").write_text("[plugins.faulty.options]\nstart = 'crash'")
    flags = ["--load", test_plugins / "faulty.so", "--config", "c.toml"]
    (objection,) = report("compare", *SHAPES, *flags, status=1)["objections"]
    assert "loading the plugin faulty" in objection
    assert "signal 11" in objection


def test_inputs_reach_the_worker_as_they_are():
    model = Functional(lambda x, scale, shift: (x * scale + shift).exp())
    x = torch.rand(3, 5).t()
    torch.export.save(torch.export.export(model, (x, 2, torch.ones(3))), "m.pt2")
    np.save("x.npy", x.numpy())
    assert report("compare", "m.pt2", "x.npy", "2", "inputs_2=[1.0,2,3]")["passed"]
    assert "3" in report("compare", "m.pt2", "x.npy", "3", "[1.0,2,3]", status=2)["error"]


@pytest.fixture(scope="module", params=[torch.float32, torch.bfloat16], ids=str)
def encoder(request, tmp_path_factory):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(50, 32), layer).to(request.param)
    folder = tmp_path_factory.mktemp("models")
    return save_model(folder / "encoder", model, torch.randint(50, (2, 19)))


each_plan = pytest.mark.parametrize(
    "flags", [[], ["--no-optimize"], ["--backends", "simd,portable"]], ids=str
)


def nodes_without_divergence(*words):
    result = report("compare", *words)
    assert result["first_divergence"] is None
    assert result["counts"]["passed"] > 4
    assert result["counts"]["not_judged"] == 0
    assert len(result["nodes"]) > 4
    assert not Path("opmux-failures").exists()
    return result["nodes"]


@each_plan
def test_the_shipped_plugins_do_not_diverge_on_an_encoder(encoder, flags):
    nodes_without_divergence(*encoder, *flags)


@each_plan
def test_the_shipped_plugins_hardly_drift_on_the_example_model(flags):
    assert max(node["drift"] for node in nodes_without_divergence(*SHAPES, *flags)) < 1e-5


def test_the_reference_is_not_counted_as_checked_against_itself():
    result = report("compare", *SHAPES, "--backends", "portable", "--no-optimize", status=1)
    assert result["counts"]["passed"] == 0 < result["counts"]["self_compared"]
    assert result["objections"][0].startswith("nothing was judged")
    assert {node["drift"] for node in result["nodes"]} == {0}


def test_another_reference_judges_only_what_it_has(patient, planted):
    flags = [*planted("twice the bound"), "--backends", "portable", "--reference", "faulty"]
    done = subprocess.run(["opmux", "compare", *patient, *flags, "--json"], capture_output=True)
    rows = json.loads(done.stdout)["kernels"]
    assert [row["op"] for row in rows if not row["not_judged"]] == ["aten::log"]
    assert all(row["op"] in row["why_not_judged"] for row in rows if row["not_judged"])

    flags = [*planted("ignores alpha"), "--reference", "simd"]
    found = report("compare", *patient, *flags, status=1)["first_divergence"]
    assert (found["op"], header_of(found["case"])["reference"]) == ("aten::add.Tensor", "simd")


def test_a_branch_is_checked_and_followed(tmp_path, planted):
    def branch(x):
        return torch.cond(x.sum() > 0, lambda x: (x + 2).log(), lambda x: x.cos(), (x,))

    model, _ = save_model(tmp_path / "branch", Functional(branch), torch.ones(2))
    result = report("compare", model, "[1.0,2]", *planted("twice the bound"), status=1)
    assert result["first_divergence"]["op"] == "aten::log"
    assert [node["op"] for node in result["nodes"] if node["diverged"]] == ["aten::log"]
    # The other branch has no log, so the faulty plugin is not reached.
    result = report("compare", model, "[-1.0,0]", *planted("twice the bound"), status=1)
    assert result["counts"]["passed"] > result["counts"]["diverged"] == 0
    assert result["objections"] == ["faulty got none of the model's calls"]


def test_an_op_that_changes_its_arguments_is_judged(tmp_path):
    def norm(x, mean, variance):
        legit = torch.ops.aten._native_batch_norm_legit
        return legit(x, None, None, mean, variance, True, 0.1, 1e-5)[0].tanh()

    model = Functional(norm, mean=torch.zeros(3), variance=torch.ones(3))
    files = save_model(tmp_path / "norm", model, torch.rand(9, 3))
    kernels = report("compare", *files)["kernels"]
    (row,) = [row for row in kernels if "batch_norm" in row["op"]]
    assert (row["passed"] + row["self_compared"], row["not_judged"]) == (1, 0)


def test_a_wrong_update_of_running_statistics_diverges(tmp_path, test_plugins):
    def norm(x, mean, variance):
        return nn.functional.batch_norm(x, mean, variance, training=True, eps=0.01)

    model = Functional(norm, mean=torch.zeros(3), variance=torch.ones(3))
    files = save_model(tmp_path / "norm", model, torch.rand(9, 3))
    # This plugin's results are right, but it adds eps to the running variance.
    result = report("compare", *files, "--load", test_plugins / "reported5.so", status=1)
    found = result["first_divergence"]
    assert (found["plugin"], found["op"]) == ("reported5", "aten::_native_batch_norm_legit")
    assert found["message"].startswith("output 4 ")


def test_on_a_device(patient, test_plugins):
    result = report("compare", *patient, "--load", test_plugins / "late.so", "--device", "ext")
    assert result["first_divergence"] is None
    assert {(row["plugin"], row["not_judged"]) for row in result["kernels"]} == {("late", 0)}
    assert len(result["nodes"]) > 4


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["missing.pt2"], "missing.pt2"),
        (SHAPES[:1], "pictures"),
        ([SHAPES[0], "[1.0]"], "pictures"),
        ([*SHAPES, "--reference", "nobody"], "nobody"),
        (["/dev/zero"], "/dev/zero: it is not a zip archive"),
        ([*SHAPES, "--timeout", "nan"], "--timeout"),
        ([*SHAPES, "--html", "no/folder.html"], "no folder"),
    ],
)
def test_wrong_usage(words, reason):
    assert reason in report("compare", *words, status=2)["error"]


def test_progress_shows_only_on_a_terminal():
    assert opmux("compare", *SHAPES).stderr == ""
    reader, writer = pty.openpty()
    with subprocess.Popen(["opmux", "compare", *SHAPES], stdout=subprocess.DEVNULL, stderr=writer):
        os.close(writer)
        shown = b""
        # Reading fails once the command has ended.
        with contextlib.suppress(OSError):
            while more := os.read(reader, 1000):
                shown += more
    os.close(reader)
    assert b"checking call 1: " in shown


def test_the_page_plots_every_node_and_keeps_text_as_text(tmp_path, planted):
    parts = {"first": nn.Tanh(), "softmax": Functional(lambda x: (x + 90).softmax(dim=-1).neg())}
    model, inputs = save_model(tmp_path / "m", nn.Sequential(OrderedDict(parts)), torch.rand(2, 5))
    model = model.rename("<img src=x onerror=\"document.title='hijacked'\">.pt2")
    flags = [
        *planted("softmax without the maximum"),
        "--html",
        "page.html",
        "--cases",
        f".{MARKUP}",
    ]
    result = report("compare", model, inputs, *flags, status=1)
    assert result["nodes"][-1]["drift"] == "inf"
    seen = evaluate_page(
        "page.html",
        """const all = (selector) => [...document.querySelectorAll(selector)];
        const before = byId("pointed").textContent;
        byId("plot").dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
        return { title: document.title, images: all("img").length, text: document.body.innerText,
          heights: all("circle").map((dot) => dot.cy.baseVal.value), red: all(".diverged").length,
          before, after: byId("pointed").textContent };""",
    )
    assert (seen["title"], seen["images"], seen["red"]) == ("opmux compare", 0, 1)
    assert model.name in seen["text"]
    assert result["first_divergence"]["replay"] in seen["text"]
    # The tanh and the add run as one node.
    assert len(seen["heights"]) == len(result["nodes"]) == 3
    assert 0 < seen["heights"][-1] < seen["heights"][0]
    assert "at softmax in softmax" in seen["before"]
    assert "at neg in softmax" in seen["after"]
