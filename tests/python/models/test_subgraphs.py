"""Core gives a backend the largest subgraphs that are its own, and shows why it got no more."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import torchao.quantization.pt2e  # noqa: F401 (it defines the quantised ops)
from command import opmux as run_command
from command import report
from exported import Functional, save_model
from graph_backends import ONEDNN, fuser_config
from model_checks import assert_matches, eager, save
from torch import nn

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

CONFIG = Path("opmux.toml")
ops = torch.ops.quantized_decomposed


def partition_of(model, *args, config, **options):
    """The nodes of each subgraph, and the reason for each other node. The results must be right."""
    path = save(model, args, Path("model.pt2"), **options)
    program = opmux.Runtime(config=config).load(path)
    # The first run makes the binding that the second replays.
    for _ in range(2):
        assert_matches(program(*args), eager(model, *args))
    (found,) = report("inspect", path, "--config", config)["programs"]
    subgraphs = [[node["node"] for node in one["members"]] for one in found["subgraphs"]]
    return subgraphs, {node["node"]: node["reason"] for node in found["left_out"]}


def test_a_path_through_another_plugin_splits_a_subgraph_and_nothing_else_does():
    def function(x, y):
        first = x.tanh()
        # This needs a node from outside, but none that comes after `first`.
        second = first * y.sin()
        return (first.cos() + second).relu(), second

    subgraphs, left_out = partition_of(
        Functional(function), torch.randn(3, 4), torch.randn(3, 4), config=fuser_config(CONFIG)
    )
    assert subgraphs == [["tanh", "mul"], ["add", "relu"]]
    assert left_out.keys() == {"sin", "cos"}
    assert "lack aten::cos for float32" in left_out["cos"]


def test_routes_and_priorities_decide_as_they_do_for_kernels():
    model, x = Functional(lambda x: x.tanh().relu().tanh()), torch.randn(3, 4)
    route = "[[route]]\nop = 'aten::relu'\nuse = ['simd', 'fuser']\n"
    subgraphs, left_out = partition_of(model, x, config=fuser_config(CONFIG, after=route))
    assert subgraphs == [["tanh"], ["tanh_1"]]
    assert "goes to simd, by the route at" in left_out["relu"]
    low = fuser_config(CONFIG, before="[plugins.fuser]\npriority = 50")
    assert partition_of(model, x, config=low)[0] == []
    assert len(partition_of(model, x, config=fuser_config(CONFIG))[0]) == 1


def test_a_view_is_inside_only_between_two_of_the_backends_nodes():
    model = Functional(lambda x: x.t().tanh().reshape(2, 6).relu().t())
    subgraphs, left_out = partition_of(model, torch.randn(3, 4), config=fuser_config(CONFIG))
    assert subgraphs == [["tanh", "reshape", "relu"]]
    assert left_out.keys() == {"t", "t_1"}
    # A backend without the ops for views gets the nodes on each side.
    config = fuser_config(CONFIG, ops="aten::tanh aten::relu")
    assert partition_of(model, torch.randn(3, 4), config=config)[0] == [["tanh"], ["relu"]]


def random_view(chance, x):
    for _ in range(chance.randint(1, 4)):
        dim = chance.randrange(x.dim())
        start = chance.randrange(x.size(dim))
        x = chance.choice(
            [
                x.permute(chance.sample(range(x.dim()), x.dim())),
                x.narrow(dim, start, chance.randint(1, x.size(dim) - start)),
                x.movedim(dim, 0)[start :: chance.choice([2, 3])],
                x.unsqueeze(dim).expand(*x.shape[:dim], 2, *x.shape[dim:]),
                x.select(dim, start).unsqueeze(-1),
                x.reshape(-1, x.size(-1)),
            ]
        )
    return x


def test_any_view_between_two_nodes_keeps_its_values():
    def function(x):
        base = x.tanh()
        return [random_view(random.Random(seed), base).relu() for seed in range(60)]

    subgraphs, _ = partition_of(
        Functional(function), torch.randn(4, 6, 2, 6), config=fuser_config(CONFIG)
    )
    # Only a step that does not divide its dim has no form in a graph.
    assert sum(name.startswith("relu") for name in subgraphs[0]) > 50


def test_a_composite_comes_whole_or_in_its_parts():
    model, x = nn.Sequential(nn.Linear(4, 5), nn.Tanh()), torch.randn(2, 3, 4)
    config = fuser_config(CONFIG, journal="journal")
    assert partition_of(model, x, config=config)[0] == [["linear", "tanh"]]
    # As a view, addmm, another view and tanh.
    assert Path("journal").read_text().startswith("compiled 4\n")
    # onednn has linear, and no op for views.
    CONFIG.write_text(ONEDNN)
    assert partition_of(model, x, config=CONFIG)[0] == [["linear", "tanh"]]


def test_quantisation_stays_with_its_op():
    def around(x):
        integers = ops.quantize_per_tensor(x, 0.05, 3, -128, 127, torch.int8)
        return ops.dequantize_per_tensor(integers, 0.05, 3, -128, 127, torch.int8)

    def function(x, weight):
        shared = around(x)
        weight = ops.dequantize_per_tensor(weight, 0.01, 0, -127, 127, torch.int8)
        first = nn.functional.linear(shared, weight)
        return nn.functional.linear(around(first.sin()), weight) + shared

    torch.manual_seed(0)
    model = Functional(function, weight=torch.randint(-99, 99, (8, 8), dtype=torch.int8))
    CONFIG.write_text(ONEDNN)
    (first, second), left_out = partition_of(model, torch.randn(2, 8), config=CONFIG)
    stems = [[name.rstrip("_0123456789") for name in one] for one in (first, second)]
    # Each subgraph dequantises the weight, and the value that both read, for itself.
    assert stems[0] == ["quantize_per_tensor", *["dequantize_per_tensor"] * 2, "linear"]
    assert stems[1] == [*["dequantize_per_tensor"] * 3, "linear", "add"]
    assert left_out["quantize_per_tensor_1"] == "it stays with the op whose result it quantises"


def test_the_bodies_of_branches_are_partitioned_too():
    def function(x):
        return torch.cond(x.sum() > 0, lambda y: y.tanh().relu(), lambda y: y.relu() * 2, (x,))

    config = fuser_config(CONFIG)
    for x in (torch.rand(3), -torch.rand(3)):
        assert list(map(len, partition_of(Functional(function), x, config=config)[0])) == [2, 2]


def test_what_one_backend_does_not_compile_goes_to_the_next():
    model, x = Functional(lambda x: x.tanh().relu()), torch.randn(3, 4)
    files = save_model(Path("model"), model, x)
    for fault, said in ("declines_several", "too large"), ("throws", "internal compiler error"):
        config = fuser_config(CONFIG, after=ONEDNN, fault=fault)
        done = run_command("run", *files, "--config", config, "--profile", "--json")
        assert said in done.stderr
        (subgraph,) = json.loads(done.stdout)["profile"]["subgraphs"]
        assert (subgraph["plugin"], subgraph["nodes"]) == ("onednn", 2)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("refuses", "it declined to compile what it had claimed: it has changed its mind"),
        ("throws", "it failed to compile what it had claimed: internal compiler error"),
        ("wrong_shape", "it gives output 0 the shape [4], which should be [3, 4]"),
        ("cannot_tell", "it failed to tell whether it supports aten::tanh"),
    ],
)
def test_a_backend_that_breaks_its_claim_is_reported_and_the_model_runs(fault, said, capfd):
    model, x = Functional(lambda x: x.tanh().relu()), torch.randn(3, 4)
    subgraphs, left_out = partition_of(model, x, config=fuser_config(CONFIG, fault=fault))
    assert subgraphs == []
    assert said in left_out["tanh"]
    assert said in capfd.readouterr().err


def test_a_failure_to_run_is_an_error_and_the_runtime_stays_usable():
    x = torch.randn(3, 4)
    path = save(Functional(lambda x: x.tanh().relu()), (x,), Path("model.pt2"))
    rt = opmux.Runtime(config=fuser_config(CONFIG, fault="fails_to_run"))
    program = rt.load(path)
    for _ in range(2):
        with pytest.raises(opmux.Error, match=r"subgraph_0.*the chip is too hot \(in fuser\)"):
            program(x)
    assert_matches(rt.call("aten::tanh", x), x.tanh())


def test_on_the_test_device_and_with_state():
    def function(x, total):
        total.add_(x.tanh().sum(0))
        return (x.relu() * total).sin().tanh()

    model, x = Functional(function, total=torch.zeros(4)), torch.randn(3, 4)
    path = save(model, (x,), Path("model.pt2"))
    program = opmux.Runtime(config=fuser_config(CONFIG, device="ext")).load(path, device="ext")
    for _ in range(3):
        x = torch.randn(4, 3).t()
        assert_matches(program(x), eager(model, x))


def test_the_profile_and_the_trace_show_each_subgraph():
    model = Functional(lambda x: x.tanh().relu().sin().tanh())
    flags = [*save_model(Path("model"), model, torch.randn(3, 4)), "--config", fuser_config(CONFIG)]
    profile = report("run", *flags, "--profile", "--trace", "trace.json")["profile"]
    assert [(row["plugin"], row["nodes"]) for row in profile["subgraphs"]] == [
        ("fuser", 2),
        ("fuser", 1),
    ]
    assert 0 < sum(row["seconds"] for row in profile["subgraphs"]) < profile["kernel_seconds"]
    assert [row["op"] for row in profile["ops"]] == ["aten::sin"]
    assert [row["node"] for row in profile["left_out"]] == ["sin"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    inside = [event["args"]["nodes"] for event in events if event["cat"] == "subgraph"]
    assert inside == [["tanh", "relu"], ["tanh_1"]]
    (outside,) = [event["args"] for event in events if "left_out" in event["args"]]
    assert "lack aten::sin" in outside["left_out"]["fuser"]
    for words in (["run", *flags, "--profile"], ["inspect", flags[0], *flags[2:]]):
        printed = run_command(*words).stdout
        assert "subgraph_1" in printed
        assert "lack aten::sin" in printed
    # The graph as it was saved has no subgraphs, and each call is a graph of its own.
    plain = report("run", *flags, "--profile", "--no-optimize")["profile"]
    assert plain["subgraphs"] == []
    assert {row["op"] for row in plain["ops"] if row["plugin"] == "fuser"} == {
        "aten::tanh",
        "aten::relu",
    }


def test_a_single_call_is_compiled_once_and_its_constants_are_not_kept():
    rt = opmux.Runtime(config=fuser_config(CONFIG, journal="journal"))
    x = np.random.default_rng(0).standard_normal((3, 4), np.float32)
    for scale in (1, 2, 3):
        weight = rt.constant(x.T * scale)
        for _ in range(3):
            np.testing.assert_allclose(rt.call("aten::mm", x, weight), x @ x.T * scale, rtol=1e-5)
        del weight
    # Each new weight gets a new graph, and the last one's is let go.
    assert Path("journal").read_text().split()[::2] == ["compiled", *["compiled", "released"] * 2]
