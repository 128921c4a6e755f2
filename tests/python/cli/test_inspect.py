"""opmux inspect"""

import re
from pathlib import Path

import pytest
import torch
from command import opmux, report
from exported import Functional, archive_of

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


@torch.library.custom_op("inspected::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 4)
        self.register_buffer("calls", torch.zeros(1, dtype=torch.int64))

    def forward(self, x, flag):
        self.calls.add_(1)
        return self.layer(x).erf().erf().t()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    def lacking(x):
        return twice(twice(x)).exp(), torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    x = torch.ones(2, 3)
    dynamic = {0: torch.export.Dim("batch")}, None
    file = tmp_path_factory.mktemp("models") / "m.pt2"
    file.write_bytes(
        archive_of(
            whole=torch.export.export(Model(), (x, True), dynamic_shapes=dynamic),
            lacking=torch.export.export(Functional(lacking), (x,)),
        )
    )
    return file


def routing(model, name, *words):
    (program,) = report("inspect", model, "--program", name, *words)["programs"]
    return {op["op"]: op for op in program["ops"]}, program["missing"]


def test_every_program_is_described(model):
    lacking, whole = report("inspect", model, "--backends", "portable")["programs"]
    assert lacking["name"] == "lacking"
    ops = [(op["op"], op["dtype"], op["count"], op["plugin"]) for op in whole.pop("ops")]
    assert ops == [
        ("aten::add_.Tensor", "int64", 1, "portable"),
        ("aten::erf", "float32", 2, "portable"),
        ("aten::linear", "float32", 1, "portable"),
        ("aten::t", "float32", 1, "core"),
    ]
    assert whole == {
        "name": "whole",
        "inputs": [
            {"name": "x", "dtype": "float32", "shape": [None, 3]},
            {"name": "flag", "dtype": "bool", "shape": None, "value": True},
        ],
        "outputs": [{"name": "out0", "dtype": "float32", "shape": [4, None]}],
        "weights": [
            {"name": "layer.weight", "dtype": "float32", "shape": [4, 3], "updated": False},
            {"name": "layer.bias", "dtype": "float32", "shape": [4], "updated": False},
            {"name": "calls", "dtype": "int64", "shape": [1], "updated": True},
        ],
        "weight_bytes": 72,
        "subgraphs": [],
        "left_out": [],
        "missing": None,
    }


def test_the_plugins_follow_the_routes_and_the_device(model, test_plugins):
    Path("routes.toml").write_text("[[route]]\nop = 'aten::erf'\nuse = ['portable']\n")
    ops, _ = routing(model, "whole", "--config", "routes.toml")
    assert ops["aten::erf"]["plugin"] == "portable"
    assert ops["aten::linear"]["plugin"] == report("explain", "aten::linear")["chosen"]
    ops, _ = routing(model, "whole", "--load", test_plugins / "late.so", "--device", "ext")
    assert ops["aten::erf"]["plugins"] == ["late"]


def test_missing_ops_and_kernels_are_shown_beside_the_rest(model):
    ops, missing = routing(model, "lacking", "--backends", "portable")
    assert (ops["inspected::twice"]["plugin"], ops["inspected::twice"]["count"]) == (None, 2)
    assert ops["aten::exp"]["plugin"] == ops["aten::sin"]["plugin"] == "portable"
    assert ops["higher_order::cond"]["plugin"] == "core"
    assert "inspected::twice" in missing
    ops, missing = routing(model, "whole", "--backends", "onednn")
    assert ops["aten::add_.Tensor"]["plugins"] == []
    assert "aten::add.Tensor int64" in missing


def test_the_tables(model):
    shown = re.sub(" +", " ", opmux("inspect", model, "--backends", "portable").stdout)
    for line in [
        "program whole, with 72 bytes of weights",
        "x float32[?, 3]",
        "flag fixed at true",
        "calls int64[1] updated",
        "aten::erf float32 2 portable",
        "inspected::twice float32 2 MISSING",
        "It cannot be loaded: opmux does not have these ops:",
    ]:
        assert line in shown.splitlines()


def test_wrong_usage(model):
    assert "lacking, whole" in opmux("inspect", model, "--program", "x", status=2).stderr
    Path("cut.pt2").write_bytes(model.read_bytes()[:-100])
    assert "cut.pt2: it is a truncated" in report("inspect", "cut.pt2", status=2)["error"]
    assert "MODEL.pt2 is required" in opmux("inspect", status=2).stderr
