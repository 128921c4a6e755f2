"""conform, compare and replay on a backend that has only graphs, with faults in its fusions."""

import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from command import opmux, report
from exported import Functional, save_model
from graph_backends import fuser_config
from strangers import SHAPES

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

GRAPHS = ["--plugin", "fuser", "--op", "subgraphs", "--dtype", "float32"]


def on_device(**options):
    return ["--config", fuser_config(Path("opmux.toml"), device="ext", **options)]


def saved_graph(file):
    with np.load(file) as arrays:
        return json.loads(arrays["graph"].tobytes())


def ops_in(file):
    return [call["op"].removeprefix("aten::") for call in saved_graph(file)["calls"]]


def test_a_right_backend_passes_as_single_calls_and_as_graphs():
    flags = on_device(compatibility="1")
    found = report("conform", *flags, "--plugin", "fuser", "--quick", "--junit", "junit.xml")
    passed = {(cell["op"], cell["dtype"]): cell["passed"] for cell in found["results"]}
    assert passed["subgraphs", "float32"] == passed["subgraphs", "bfloat16"] == 30
    assert passed["aten::convolution", "float32"] > 0
    assert "subgraphs" in ElementTree.tostring(ElementTree.parse("junit.xml").getroot(), "unicode")
    for seed in range(3):
        report("conform", *flags, "--plugin", "fuser", "--op", "subgraphs", "--seed", seed)
    compared = report("compare", *SHAPES, *flags, "--device", "ext")
    assert {row["op"]: row["passed"] for row in compared["kernels"]}["subgraph"] == 2
    opmux("conform", *flags, "--plugin", "fuser", "--model", *SHAPES, "--op", "aten::relu")
    timed = report("bench", *flags, "--device", "ext", "--plugin", "fuser", "--op", "aten::relu")
    assert timed["rows"][0]["plugins"]["fuser"]["seconds"] > 0


@pytest.mark.parametrize(
    ("fault", "kind", "said"),
    [
        ("drops_bias", "wrong", "but should be"),
        ("loses_nan", "wrong", "but should be nan"),
        ("overwrites_shared", "wrong", "but should be"),
        ("loses_inner_output", "wrong", "is nan"),
        ("keeps_first_input", "wrong", "but should be"),
        ("restores_wrongly", "wrong", "but should be"),
        ("fits_wrongly", "wrong", "but should be"),
        ("wrong_shape", "wrong", "which should be"),
        ("fails_to_run", "wrong", "the chip is too hot"),
        ("throws", "wrong", "internal compiler error"),
        ("crashes", "crash", "compiling: it died of signal 11"),
        ("hangs", "hang", "compiling: "),
    ],
)
def test_a_fault_of_several_nodes_is_caught_shrunk_and_replayed(fault, kind, said):
    flags = on_device(fault=fault, compatibility="1")
    # Each node alone is right.
    opmux("conform", *flags, "--plugin", "fuser", "--op", "aten::relu", "--quick")
    timeout = ["--timeout", 1] if kind == "hang" else []
    (failure,) = report("conform", *flags, *GRAPHS, *timeout, status=1)["failures"]
    assert failure["kind"] == kind
    assert said in failure["message"].replace("-nan", "nan")
    # One call of an op that comes in parts is several nodes to the backend. To overwrite a shared
    # value, one node gives it and two read it.
    assert len(ops_in(failure["case"])) <= (3 if fault == "overwrites_shared" else 2)
    if fault == "drops_bias":
        assert ops_in(failure["case"]) == ["convolution", "relu"]
    if kind == "wrong":
        assert said in opmux(*shlex.split(failure["replay"])[1:], status=1).stdout.replace(
            "-n", "n"
        )
    assert report("replay", failure["case"], *on_device())["outcome"] == "passed"


def test_a_kernel_does_not_hide_the_same_op_in_graphs():
    def flags(**options):
        config = fuser_config(Path("opmux.toml"), kernel="aten::add.Tensor", **options)
        return ["--config", config, *GRAPHS]

    assert report("conform", *flags())["results"][0]["passed"] > 300
    (failure,) = report("conform", *flags(fault="ignores_alpha"), status=1)["failures"]
    assert ops_in(failure["case"]) == ["add.Tensor"]


def test_graphs_that_fit_other_sizes_pass_at_them():
    flags = on_device(any_sizes="true", ops="aten::relu aten::tanh")
    assert report("conform", *flags, *GRAPHS, "--quick")["results"][0]["passed"] == 30


def test_a_backend_that_took_nothing_has_not_passed():
    flags = [*on_device(fault="claims_nothing"), "--plugin", "fuser"]
    found = report("conform", *flags, "--op", "aten::relu", "--quick", status=1)
    assert (
        "declined every case: unsupported: it claims <nothing>" in found["failures"][0]["message"]
    )
    assert (
        "no case ran" in report("conform", *flags, "--op", "subgraphs", status=1)["objections"][0]
    )
    found = report("conform", *on_device(fault="declines_several"), *GRAPHS, "--quick", status=1)
    assert "declined every graph of several nodes" in found["failures"][0]["message"]


def test_refusing_a_node_that_it_claimed_is_a_finding():
    flags = [*on_device(fault="refuses"), "--plugin", "fuser", "--op", "aten::relu", "--quick"]
    failure = report("conform", *flags, status=1)["failures"][0]
    assert (
        failure["message"] == "it declined to compile what it had claimed: it has changed its mind"
    )


def test_the_graphs_can_be_a_known_failure():
    entry = "[[failure]]\nop = 'subgraphs'\ndtype = 'float32'\nreason = 'a fusion is wrong'\n"
    Path("known.toml").write_text(entry)
    words = [*GRAPHS, "--known-failures", "known.toml"]
    assert (
        "KNOWN fuser subgraphs" in opmux("conform", *on_device(fault="drops_bias"), *words).stdout
    )
    assert "now passes" in opmux("conform", *on_device(), *words, status=1).stdout


def test_compare_narrows_a_subgraph_to_the_fusion_at_fault():
    flags = [*SHAPES, *on_device(fault="drops_bias"), "--device", "ext"]
    found = report("compare", *flags, status=1)
    first = found["first_divergence"]
    assert (first["plugin"], first["subgraph"]) == ("fuser", "subgraph_0")
    assert first["nodes"] == ["batch_norm", "relu"]
    assert all(row["diverged"] == 0 for row in found["kernels"] if row["op"] != "subgraph")
    assert "but should be" in opmux(*shlex.split(first["replay"])[1:], status=1).stdout
    assert "these nodes together: batch_norm, relu" in opmux("compare", *flags, status=1).stdout


@pytest.mark.parametrize(
    ("fault", "kind"), [("overwrites_shared", "wrong"), ("crashes", "crash"), ("hangs", "hang")]
)
def test_compare_finds_a_few_nodes_in_a_long_subgraph(fault, kind):
    def function(x):
        for _ in range(6):
            x = (x * 1.5).tanh()
        shared = x - 0.25
        x = shared.relu() + shared
        for _ in range(6):
            x = (x + 0.125).tanh()
        return x

    files = save_model(Path("model"), Functional(function), torch.linspace(-1, 1, 12).view(3, 4))
    flags = [*files, *on_device(fault=fault), "--device", "ext"]
    timeout = ["--timeout", 0.5] if kind == "hang" else []
    first = report("compare", *flags, *timeout, status=1)["first_divergence"]
    nodes = ["sub", "relu", "add"] if kind == "wrong" else ["sub", "relu"]
    assert (first["kind"], first["nodes"], first["node"]) == (kind, nodes, nodes[-1])
    assert [op.removesuffix(".Tensor") for op in ops_in(first["case"])] == nodes


def test_compare_does_not_pass_a_backend_that_failed_to_compile():
    flags = [*SHAPES, "--device", "ext"]
    found = report("compare", *flags, *on_device(fault="throws"), status=1)
    assert "internal compiler error" in found["first_divergence"]["message"]
    assert len(found["first_divergence"]["nodes"]) == 2
    # A backend may decline. Its nodes are then judged one by one.
    found = report("compare", *flags, *on_device(fault="declines_several"))
    assert "the graph is too large" in found["warnings"][0]


def test_a_damaged_graph_is_refused_with_its_cause():
    (failure,) = report("conform", *on_device(fault="drops_bias"), *GRAPHS, status=1)["failures"]
    arrays, header = dict(np.load(failure["case"])), saved_graph(failure["case"])
    changes = {
        "needs a newer opmux": {"version": 2},
        "there is no value 99": {"outputs": [99]},
        "must be results of its calls": {"outputs": header["inputs"]},
        "read before any call gives it": {"calls": header["calls"][::-1]},
        "two calls give": {"calls": header["calls"] * 2},
        "damaged": {"calls": [{}]},
    }
    for cause, change in changes.items():
        bytes_ = np.frombuffer(json.dumps(header | change).encode(), np.uint8)
        np.savez("damaged.npz", **arrays | {"graph": bytes_})
        assert cause in opmux("replay", "damaged.npz", *on_device(), status=2).stderr
    said = opmux("replay", failure["case"], "--plugin", "simd", status=2).stderr
    assert "simd takes no subgraphs" in said
