"""The opmux command, on files that NumPy wrote, against PyTorch's answers."""

import io
import random
import subprocess
import zipfile

import numpy as np
import pytest
import torch
from command import opmux, report

aten = torch.ops.aten


pytestmark = pytest.mark.usefixtures("in_temporary_folder")


def results(*words):
    assert opmux("call", *words, "-o", "results.npz").stdout == ""
    with np.load("results.npz") as saved:
        assert saved.files == [f"out{i}" for i in range(len(saved.files))]
        return [saved[name] for name in saved.files]


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, dtype=np.float32)


CALLS = [
    ("rsub.Scalar", [normal(3, 9), 1.5, 2], {}),
    ("detach_copy", [normal(3, 9)], {}),
    ("unbind_copy.int", [normal(3, 9), -2], {}),
    ("clamp", [normal(40), None, 0.5], {}),
    ("frexp.Tensor", [normal(40)], {}),
    ("add.Tensor", [normal(3, 9), np.arange(9)], {"alpha": -2}),
    ("mul.Tensor", [normal(3, 9), 0.25], {}),
    ("exp", [np.arange(9, dtype=np.int16)], {}),
    ("tanh", [normal(40).astype(np.float16)], {}),
    ("gelu", [normal(40)], {"approximate": "none"}),
    ("relu", [normal(40)], {}),
    ("_to_copy", [normal(40)], {"dtype": torch.float16}),
    ("_softmax", [normal(3, 9), 0, False], {}),
    ("sum.dim_IntList", [normal(2, 3, 9), [0, 2], True], {}),
    ("mm", [normal(3, 9), normal(9, 4)], {}),
    ("addmm", [normal(4), normal(3, 9), normal(9, 4)], {"beta": 0.5}),
    (
        "convolution",
        [normal(1, 2, 6, 6), normal(4, 2, 3, 3), None, [2, 1], [1, 1], [1, 1], False, [0, 0], 1],
        {},
    ),
]


@pytest.mark.parametrize(("name", "args", "kwargs"), CALLS, ids=[call[0] for call in CALLS])
def test_call_gives_pytorchs_answers(name, args, kwargs):
    words = []
    for place, arg in enumerate(args):
        if isinstance(arg, np.ndarray):
            np.save(f"{place}.npy", arg)
        words.append(f"{place}.npy" if isinstance(arg, np.ndarray) else str(arg).lower())
    words += [f"{key}={str(value).removeprefix('torch.')}" for key, value in kwargs.items()]
    packet, _, overload = name.partition(".")
    tensors = [torch.from_numpy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    expected = getattr(getattr(aten, packet), overload or "default")(*tensors, **kwargs)
    expected = [expected] if isinstance(expected, torch.Tensor) else list(expected)
    for backends in ("onednn,simd,portable", "portable"):
        actual = results(f"aten::{name}", *words, "--backends", backends)
        torch.testing.assert_close([torch.from_numpy(array) for array in actual], expected)


@pytest.mark.parametrize("code", ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"])
def test_reads_arrays_as_numpy_writes_them(code):
    base = (np.arange(24).reshape(2, 3, 4) % 5 * (1 + 2j if "c" in code else 1)).astype(code)
    swapped = base.astype(base.dtype.newbyteorder(">"))
    variants = [base, np.asfortranarray(swapped), base[1, 1, 1], base[:, :0]]
    for array, version in zip(variants, [(1, 0), (2, 0), (3, 0), (1, 0)], strict=True):
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, np.asanyarray(array), version=version)
        (copy,) = results("detach_copy", "x.npy")
        np.testing.assert_array_equal(copy, np.asarray(array).astype(code), strict=True)


def test_reads_archives():
    np.savez_compressed("one.npz", normal(300, 3))
    np.savez("two.npz", a=normal(2), b=normal(3))
    np.testing.assert_array_equal(results("detach_copy", "one.npz")[0], normal(300, 3))
    np.testing.assert_array_equal(results("detach_copy", "two.npz:b")[0], normal(3))
    np.testing.assert_array_equal(results("cat", "two.npz")[0], np.r_[normal(2), normal(3)])
    assert "(a, b)" in opmux("call", "exp", "two.npz", status=2).stderr
    assert "a, b" in opmux("call", "exp", "two.npz:c", status=2).stderr


def test_bfloat16_is_read_as_ml_dtypes_writes_it_and_saved_as_float32():
    with open("x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<V2", "fortran_order": False, "shape": (2,)}
        )
        file.write(bytes([0xC0, 0x3F, 0x00, 0xC0]))
    assert "bfloat16[2] [1.5, -2.0]" in opmux("call", "detach_copy", "x.npy").stdout
    np.testing.assert_array_equal(results("relu", "x.npy")[0], np.float32([1.5, 0]), strict=True)


def npy_bytes(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"1,2,3\n", "neither"),
        (npy_bytes(normal(9))[:-1], "truncated"),
        (npy_bytes(normal(9))[:20], "truncated"),
        (npy_bytes(np.array([{}])), "pickled"),
        (npy_bytes(np.zeros(2, "u4")), "uint32"),
        (npy_bytes(np.zeros(2, [("a", "f4")])), "structured"),
        (
            npy_bytes(normal(9)).replace(
                b"(9,), }" + b" " * 24, b"(9999999999999,9999999999999),}"
            ),
            "overflows",
        ),
        (b"PK\x03\x04" + bytes(40), "zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_their_fault(content, reason, tmp_path):
    (tmp_path / "x.npy").write_bytes(content)
    (tmp_path / "kept.npz").write_text("earlier results")
    message = opmux("call", "exp", "x.npy", "-o", "kept.npz", status=2).stderr
    assert "x.npy" in message
    assert reason in message
    assert (tmp_path / "kept.npz").read_text() == "earlier results"


def test_damaged_files_never_crash(tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        writer.writestr("a.npy", npy_bytes(normal(2, 3)))
    chooser = random.Random(0)
    for _ in range(60):
        content = bytearray(chooser.choice([npy_bytes(normal(2, 3)), archive.getvalue()]))
        for _ in range(2):
            content[chooser.randrange(len(content))] = chooser.randrange(256)
        (tmp_path / "x.npy").write_bytes(content)
        assert subprocess.run(
            ["opmux", "call", "relu", "x.npy"], capture_output=True
        ).returncode in (0, 2)


def test_call_prints_and_reports():
    assert (
        opmux("call", "opmux::divmod", "[7,-7]", "2").stdout
        == "out0 = int64[2] [3, -4]\nout1 = int64[2] [1, 1]\n"
    )
    assert report("call", "exp", "[0, -inf, nan]")["outputs"][0]["values"] == [1, 0, "nan"]
    assert report("call", "exp", "[1.0]")["plugin"] == "simd"
    assert report("call", "exp", "[1.0]", "--backends", "portable")["plugin"] == "portable"
    assert "aten::exp float32 -> simd" in opmux("call", "exp", "[1]", OPMUX_LOG="debug").stderr


def test_exit_statuses():
    assert "inner sizes" in report("call", "mm", "[[1,2]]", "[[1,2]]", status=1)["error"]
    assert "did you mean 'aten::exp'" in opmux("call", "aten::epx", "[1]", status=2).stderr
    for words in (
        ["frobnicate"],
        ["call"],
        ["call", "exp", "missing.npy"],
        ["call", "exp", "[1]", "-o", "no/folder.npz"],
        ["call", "exp", "[1]", "--nope"],
        ["ops", "--config", "missing.toml"],
        ["ops", "--device", "cuda"],
        ["ops", "--backends", "acme"],
        ["ops", "--threads", "0"],
        ["explain", "exp", "--dtype", "float7"],
        ["conform", "--op", "nothing*"],
    ):
        assert opmux(*words, status=2).stderr.startswith("opmux: ")


def test_a_rejected_load_fails_every_command_but_plugins(tmp_path):
    (tmp_path / "notes.so").write_text("hello")
    listed = {
        plugin["name"]: plugin for plugin in report("plugins", "--load", "notes.so")["plugins"]
    }
    assert listed["notes.so"]["status"] == "rejected"
    assert listed["portable"]["status"] == "loaded"
    for words in (["ops"], ["explain", "exp"], ["call", "exp", "[1]"], ["conform"], ["bench"]):
        assert "not a shared library" in opmux(*words, "--load", "notes.so", status=2).stderr


def test_ops_and_explain(tmp_path):
    ops = {op["name"]: op for op in report("ops")["ops"]}
    assert ops["aten::mm"]["plugins"]["onednn"] == ["float16", "bfloat16", "float32"]
    assert ops["aten::rsub.Scalar_out"]["plugins"] == ops["aten::rsub.Scalar"]["plugins"]
    (tmp_path / "c.toml").write_text(
        '[[route]]\nop = "mm"\nmax_elements = 4096\nuse = ["portable"]'
    )
    for shape, chosen in (("64,64", "portable"), ("64x65", "simd")):
        why = report(
            "explain", "aten::mm", "--dtype", "fp32", "--shape", shape, OPMUX_CONFIG="c.toml"
        )
        assert why["chosen"] == chosen
        assert {entry["plugin"] for entry in why["candidates"]} >= {"portable", "simd", "onednn"}


def scripted(tmp_path, test_plugins, mode):
    (tmp_path / "c.toml").write_text(f"[plugins.scripted.options]\nmode = '{mode}'")
    return ["--config", "c.toml", "--load", test_plugins / "scripted.so"]


def test_conform_and_bench_judge_a_vendors_plugin(tmp_path, test_plugins):
    right = scripted(tmp_path, test_plugins, "right")
    assert report("conform", *right, "--plugin", "scripted")["plugins"][0]["passed"] > 0
    assert (
        "no case ran"
        in opmux("conform", *right, "--plugin", "scripted", "--op", "exp", status=1).stdout
    )
    (row,) = report("bench", *right, "--op", "relu")["rows"]
    assert set(row["plugins"]) == {"scripted", "simd", "portable"}

    wrong = scripted(tmp_path, test_plugins, "wrong_when_large")
    (failure,) = report("conform", *wrong, "--op", "relu", status=1)["failures"]
    assert (failure["plugin"], failure["op"], failure["dtype"]) == (
        "scripted",
        "aten::relu",
        "float32",
    )
    assert "WRONG" in opmux("bench", *wrong, "--op", "relu", status=1).stdout


def test_a_plugins_text_cannot_command_the_terminal(tmp_path, test_plugins):
    message = opmux(
        "call", "relu", "[1.0]", *scripted(tmp_path, test_plugins, "fail"), status=1
    ).stderr
    assert "blew" in message
    assert "\033" not in message
