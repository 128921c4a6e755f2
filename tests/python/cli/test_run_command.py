"""opmux run, and the .safetensors files that it shares with opmux call."""

import json
import random
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from command import opmux, report
from exported import Functional, save_model
from safetensors.torch import load_file, save, save_file
from torch import nn

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "shapes"


class Gated(nn.Module):
    """Its two inputs have one shape, so a mix-up shows only in the results."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.GELU(), nn.Linear(8, 3))

    def forward(self, x, gate):
        y = self.layers(x) * gate.erf()
        return y, y.argmax(dim=-1)


X = torch.tensor([[1.0, -2, 3], [0.5, 0, -1]])
GATE = torch.tensor([[0.25, 1, -1], [2, -0.5, 1]])


@pytest.fixture(scope="module")
def gated():
    torch.manual_seed(0)
    return Gated()


@pytest.fixture(scope="module")
def model(gated, tmp_path_factory):
    batch = {0: torch.export.Dim("batch", max=16)}
    folder = tmp_path_factory.mktemp("models")
    return save_model(folder / "gated", gated, X, GATE, dynamic_shapes=(batch, batch))[0]


@pytest.fixture(autouse=True)
def input_files(in_temporary_folder):
    np.save("x.npy", X)
    np.save("gate.npy", GATE)
    np.savez("named.npz", gate=GATE, x=X)
    np.savez("numbered.npz", arr_1=GATE, arr_0=X)
    np.savez("outputs.npz", out0=X, out1=GATE)
    np.savez("only_gate.npz", gate=GATE)
    np.savez("only_x.npz", x=X)
    np.savez("strangers.npz", a=X, b=GATE)
    np.savez("surplus.npz", x=X, gate=GATE, label=X)
    np.savez("nothing.npz")
    np.save("wide.npy", X.double())
    np.save("long.npy", X.repeat(9, 1))
    save_file({"gate": GATE, "x": X}, "named.safetensors")


def outputs_of(*words):
    opmux("run", *words, "-o", "results.npz")
    with np.load("results.npz") as saved:
        assert saved.files == [f"out{i}" for i in range(len(saved.files))]
        return tuple(torch.from_numpy(saved[name]) for name in saved.files)


@pytest.mark.parametrize(
    "words",
    [
        "x.npy gate.npy",
        "x.npy gate.npy --no-optimize",
        "x.npy gate.npy --backends portable",
        "gate=gate.npy x=x.npy",
        "x.npy gate=named.npz:gate",
        "named.npz",
        "numbered.npz",
        "outputs.npz",
        "named.safetensors",
        "named.safetensors:x strangers.npz:b",
        "only_gate.npz only_x.npz",
        "only_x.npz gate.npy",
        "[[1.0,-2,3],[0.5,0,-1]] gate=[[0.25,1,-1],[2,-0.5,1]]",
    ],
)
def test_inputs_by_place_and_by_name(model, gated, words):
    torch.testing.assert_close(outputs_of(model, *words.split()), gated(X, GATE))


def test_outputs_are_printed_or_reported(model, gated):
    best = gated(X, GATE)[1].tolist()
    assert f"out1 = int64[2] {best}" in opmux("run", model, "named.npz").stdout
    result = report("run", model, "named.npz")
    assert result["inputs"] == ["x", "gate"]
    assert result["outputs"][1] == {"name": "out1", "dtype": "int64", "shape": [2], "values": best}


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("", "x"),
        ("x.npy", "gate"),
        ("x.npy gate.npy x.npy", "3"),
        ("named.npz x=x.npy", "x"),
        ("x.npy gait=gate.npy", "gait"),
        ("gate=gate.npy x.npy", "needs a name too"),
        ("only_gate.npz x.npy", "needs a name too"),
        ("strangers.npz", "a, b, but the model's inputs are x, gate"),
        ("surplus.npz", "surplus.npz:KEY"),
        ("nothing.npz", "no arrays"),
        ("x.npy gate=named.npz", "named.npz:KEY"),
        ("x.npy missing.npy", "missing.npy"),
        ("wide.npy gate.npy", "float64"),
        ("long.npy long.npy", "18"),
        ("x.npy [[1.0,2,3]]", "gate"),
        ("named.npz --fast", "unknown option --fast"),
        ("named.npz --trace no/folder.json", "no folder"),
        ("named.npz --device ext", "ext"),
    ],
)
def test_inputs_that_do_not_fit(model, words, reason):
    Path("kept.npz").write_text("earlier results")
    assert reason in opmux("run", model, *words.split(), "-o", "kept.npz", status=2).stderr
    assert Path("kept.npz").read_text() == "earlier results"


def test_files_that_are_no_model(model, gated):
    Path("cut.pt2").write_bytes(model.read_bytes()[:-100])
    torch.save(gated.state_dict(), "weights.pt2")
    for file in ("missing.pt2", "cut.pt2", "weights.pt2", "x.npy"):
        assert file in report("run", file, "named.npz", status=2)["error"]
    assert "MODEL.pt2 is required" in opmux("run", status=2).stderr


def test_an_op_that_fails_or_is_lacking_writes_nothing(tmp_path):
    table = torch.arange(6.0)
    file, _ = save_model(
        tmp_path / "lookup",
        Functional(lambda index, table: table.index_select(0, index), table=table),
        torch.tensor([1, 2]),
    )
    assert outputs_of(file, "[5,0]")[0].tolist() == [5, 0]
    assert "out of range" in opmux("run", file, "[6,0]", "-o", "none.npz", status=1).stderr
    lacking = opmux("run", file, "[5,0]", "--backends", "onednn", "-o", "none.npz", status=1)
    assert "\n  aten::index_select" in lacking.stderr
    assert not Path("none.npz").exists()


def test_a_device_runs_the_model(model, gated, test_plugins):
    late = ["--load", test_plugins / "late.so", "--device", "ext"]
    torch.testing.assert_close(outputs_of(model, "named.npz", *late), gated(X, GATE))
    profile = report("run", model, "named.npz", "--profile", *late)["profile"]
    assert {row["plugin"] for row in profile["ops"]} == {"late"}


def test_the_profile_gives_times_and_fallbacks(model, test_plugins):
    Path("only.toml").write_text("[plugins.faulty.options]\nonly = 'declines everything'")
    words = ["run", model, "named.npz", "--profile", "--no-optimize", "--config", "only.toml"]
    words += ["--load", test_plugins / "faulty.so", "--backends", "faulty,portable"]
    profile = report(*words)["profile"]
    calls = {row["op"]: row["calls"] for row in profile["ops"]}
    assert (calls["aten::addmm"], calls["aten::gelu"], calls["aten::erf"]) == (2, 1, 1)
    seconds = [row["seconds"] for row in profile["ops"]]
    assert seconds == sorted(seconds, reverse=True)
    assert 0 < sum(seconds) == pytest.approx(profile["kernel_seconds"])
    copies = [row["copy_seconds"] for row in profile["ops"]]
    assert sum(copies) == pytest.approx(profile["copy_seconds"])
    (fallback,) = profile["fallbacks"]
    assert [fallback[key] for key in ("op", "plugin", "ran_on", "calls")] == [
        "aten::erf",
        "faulty",
        "portable",
        1,
    ]
    shown = opmux(*words).stdout
    assert "aten::gelu" in shown
    assert "core's copies" in shown
    assert "hijacked" in shown
    assert "\033" not in shown


def test_the_trace_nests_kernels_in_their_nodes(model):
    opmux("run", model, "named.npz", "--trace", "trace.json")
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert {(event["ph"], event["pid"], event["tid"]) for event in events} == {("X", 1, 1)}
    assert "layers.2" in {event["args"]["module"] for event in events if event["cat"] == "kernel"}
    for event in events:
        if event["cat"] == "node":
            node = event
        assert event["args"]["node"] == node["args"]["node"]
        nanoseconds_left = 1000 * (node["ts"] + node["dur"] - event["ts"] - event["dur"])
        assert event["ts"] >= node["ts"]
        assert round(nanoseconds_left) >= 0


def test_profiling_a_model_with_state_saves_its_first_outputs(tmp_path):
    counter = Functional(lambda x, total: (total.add_(x) * 2, x.add_(1)), total=torch.zeros(2))
    files = save_model(tmp_path / "counter", counter, torch.tensor([1.0, 2]))
    assert [out.tolist() for out in outputs_of(*files, "--profile")] == [[2, 4], [2, 3]]


def test_bfloat16_loses_nothing(tmp_path):
    x = torch.tensor([1.0078125, -3e38, 1e-40]).bfloat16()
    torch.export.save(torch.export.export(Functional(lambda x: (x > 0, -x)), (x,)), "half.pt2")
    save_file({"anything": x}, "x.safetensors")
    assert opmux("run", "half.pt2", "x.safetensors", "-o", "y.safetensors").stderr == ""
    torch.testing.assert_close(
        load_file("y.safetensors"), {"out0": x > 0, "out1": -x}, rtol=0, atol=0
    )
    assert torch.equal(outputs_of("half.pt2", "x.safetensors")[1], -x.float())


def test_safetensors_of_every_dtype():
    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64"
    tensors = {name: X.abs().to(getattr(torch, name)) for name in names.split()}
    tensors |= {"empty": torch.zeros(0, 3), "a.scalar": torch.tensor(7)}
    save_file(tensors, "all.safetensors", metadata={"format": "pt"})
    for name, tensor in tensors.items():
        opmux("call", "detach_copy", f"all.safetensors:{name}", "-o", "one.safetensors")
        torch.testing.assert_close(load_file("one.safetensors"), {"out0": tensor}, rtol=0, atol=0)
    assert "a.scalar" in opmux("call", "exp", "all.safetensors:b", status=2).stderr
    np.save("complex.npy", np.ones(2, complex))
    assert "use .npz" in opmux("call", "neg", "complex.npy", "-o", "c.safetensors", status=2).stderr


def with_header(header, data=bytes(8)):
    return struct.pack("<Q", len(header)) + header.encode() + data


def with_entry(**changes):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    return json.dumps({"a": entry | changes})


def test_a_header_whose_length_looks_like_a_zip():
    Path("x.safetensors").write_bytes(with_header(with_entry().ljust(0x4B50)))
    assert report("call", "exp", "x.safetensors")["outputs"][0]["values"] == [1, 1]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (with_header(with_entry())[:20], "truncated within its header"),
        (with_header(with_entry())[:-1], "truncated: it ends at byte 8"),
        (b"\xff" * 8 + b"{}", "the limit is"),
        (with_header('{"a": ' + "[" * 100_000), "no JSON object"),
        (with_header('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}"), "no dtype"),
        (with_header(with_entry(dtype="F8_E8M0")), "F8_E8M0 is not supported"),
        (with_header(with_entry(shape=[3])), "needs 12 bytes"),
        (with_header(with_entry(shape=[-2])), "none negative"),
        (with_header(with_entry(shape=[2**62, 8])), "overflows"),
        (with_header(with_entry(shape=[1] * 999)), "dims"),
        (with_header(with_entry(data_offsets=[8, 0])), "a start and an end"),
        (with_header(with_entry(data_offsets=[0, 2**64 - 1])), "data_offsets"),
        (with_header(with_entry()[:-1] + ', "b"' + with_entry()[4:]), "overlap"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_safetensors_are_named_with_their_fault(content, reason):
    Path("x.safetensors").write_bytes(content)
    message = opmux("call", "exp", "x.safetensors", status=2).stderr
    assert "x.safetensors" in message
    assert reason in message


def test_damaged_safetensors_never_crash():
    chooser = random.Random(0)
    for _ in range(40):
        content = bytearray(save({"a": X}))
        content[chooser.randrange(len(content))] = chooser.choice(b'0189-[]{}",\x00\xff')
        Path("x.safetensors").write_bytes(content)
        done = subprocess.run(["opmux", "call", "relu", "x.safetensors"], capture_output=True)
        assert done.returncode in (0, 2), content


@pytest.mark.parametrize("command", ["run", "compare"])
def test_help_has_an_example(command):
    assert f"Example:\nopmux {command} model.pt2" in opmux(command, "--help").stdout


def test_the_demo_model_names_its_pictures_and_holds_no_paths():
    (probabilities,) = outputs_of(EXAMPLE / "shapes.pt2", EXAMPLE / "pictures.npy")
    assert probabilities.argmax(dim=-1).tolist() == [0, 1, 2, 3]
    assert b".py" not in (EXAMPLE / "shapes.pt2").read_bytes()
