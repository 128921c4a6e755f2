"""No output loses a file, and standard input and output work as files."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from command import bash, opmux
from strangers import MODEL, PICTURES

import opmux as package

SUITE = "conform --plugin simd --op neg --dtype float32"


@pytest.fixture(autouse=True)
def files(in_temporary_folder):
    shutil.copy(MODEL, "m.pt2")
    shutil.copy(PICTURES, "x.npy")
    np.savez("both.npz", a=np.ones(2), b=np.ones(2))
    for name in ("c.toml", "config", "locked.npz", "locked.xml"):
        Path(name).write_text("threads = 2\n")
    for name in ("locked.npz", "locked.xml"):
        os.chmod(name, 0o444)
    os.symlink("x.npy", "link.npy")
    os.link("x.npy", "hard.npy")
    os.symlink("m.pt2", "model.json")


def contents():
    return {file: file.read_bytes() for file in Path().iterdir() if file.is_file()}


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("run m.pt2 x.npy -o m.pt2", "replace the input"),
        ("run m.pt2 x.npy --trace model.json", "replace the input"),
        ("run m.pt2 x.npy -o ./x.npy", "replace the input"),
        ("run m.pt2 pictures=x.npy -o link.npy", "replace the input"),
        ("run m.pt2 link.npy -o hard.npy", "replace the input"),
        ("run m.pt2 - -o x.npy < x.npy", "standard input"),
        ("call cat [both.npz:a,both.npz:b] -o both.npz", "replace the input"),
        ("tune --op neg --config c.toml -o c.toml", "replace the input"),
        (f"{SUITE} --config config --junit config", "replace the input"),
        (f"{SUITE} --known-failures config --html config", "replace the input"),
        (f"{SUITE} --junit report --html ./report", "two outputs"),
        (f"{SUITE} --junit locked.xml", "read-only"),
        ("call neg x.npy -o locked.npz", "read-only"),
        ("call neg x.npy -o out.json", "would not be .json"),
        ("call neg x.npy -o out.txt", "must end in .npz"),
        ("call neg x.npy -o out", "must end in .npz"),
        ("run m.pt2 x.npy --trace both.npz", "would not be .npz"),
        ("compare m.pt2 x.npy --html C.TOML", "would not be .toml"),
        ("call neg x.npy -o ''", "an empty one"),
        (f"{SUITE} --junit ''", "an empty one"),
        ("call neg x.npy --json -o -", "only one thing"),
        # None of these gets as far as its unknown op or its missing model.
        ("call nonsense -o /proc/out.npz", "cannot write"),
        ("conform --op nonsense --html /proc/report.html", "cannot write"),
        ("conform --op nonsense --cases x.npy/cases", "not a folder"),
        ("tune --op nonsense -o /proc/c.toml", "cannot write"),
        (f"run missing.pt2 -o {'x' * 300}.npz", "too long"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_output_is_refused_and_nothing_changes(command, reason):
    before = contents()
    assert reason in bash(f"opmux {command}", status=2).stderr
    assert contents() == before


def test_the_format_follows_the_name_in_any_case():
    for name, start in [("A.NPY", b"\x93NUMPY"), ("A.Npz", b"PK"), ("A.SafeTensors", b"")]:
        opmux("call", "neg", "[1.0]", "-o", name)
        assert Path(name).read_bytes().startswith(start)
        key = "" if name == "A.NPY" else ":out0"
        assert opmux("call", "add", "[2.0]", name + key).stdout == "out0 = float32[1] [1.0]\n"
    assert Path("A.SafeTensors").read_bytes()[8:9] == b"{"


def test_a_replaced_file_keeps_its_links_and_permissions():
    os.symlink("new.npy", "dangling.npy")
    os.chmod("x.npy", 0o640)
    for link in ("dangling.npy", "link.npy"):
        opmux("call", "neg", "[1.0]", "-o", link)
        assert (os.path.islink(link), np.load(link).tolist()) == (True, [-1])
    assert os.stat("x.npy").st_mode & 0o777 == 0o640


@pytest.mark.parametrize("target", ["-", "/dev/stdout", "/dev/stderr", "/dev/fd/3", "log"])
@pytest.mark.parametrize("redirection", [">", ">>"])
def test_a_redirected_stream_is_added_to(target, redirection):
    bash(f"(echo before; opmux {SUITE} --junit {target}; echo after) {redirection} log 2>&1 3>&1")
    log = Path("log").read_text()
    assert log.startswith("before\n")
    assert log.endswith("</testsuites>\nafter\n")


def test_a_dash_is_standard_input_or_output():
    assert ElementTree.fromstring(bash(f"opmux {SUITE} --junit -").stdout).tag == "testsuites"
    piped = "opmux call neg [1.0] -o - | opmux call add - -:out0"
    assert bash(piped).stdout == "out0 = float32[1] [-2.0]\n"
    expected = opmux("run", "m.pt2", "x.npy").stdout
    assert bash("cat m.pt2 | opmux run - <(cat x.npy)").stdout == expected
    compared = bash("cat m.pt2 | opmux compare - x.npy").stdout
    assert "warning" not in compared
    assert not Path("-").exists()


def test_export_loses_no_file():
    def export(path):
        package.torch.export(torch.nn.ReLU(), (torch.ones(2),), path)

    os.chmod("m.pt2", 0o444)
    before = contents()
    for path, reason in [("m.pt2", "read-only"), ("both.npz", "end in .pt2"), (".", "folder")]:
        with pytest.raises(package.FileError, match=reason):
            export(path)
    with pytest.raises(package.FileError, match="cannot write"):
        package.torch.export("not even a model", (), "/proc/m.pt2")
    assert contents() == before
    os.chmod("m.pt2", 0o640)
    os.symlink("m.pt2", "LINK.PT2")
    export("LINK.PT2")
    assert (os.path.islink("LINK.PT2"), os.stat("m.pt2").st_mode & 0o777) == (True, 0o640)
    assert package.Runtime().load("m.pt2")(-torch.ones(2))[0].tolist() == [0, 0]
