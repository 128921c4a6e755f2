"""A loaded plugin does not depend on its file, and a new runtime runs a plugin's new code."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from command import bash, python, report
from strangers import ROOT

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


def build_plugin(file, name, *flags):
    source = ROOT / "tests/plugins/naive.c"
    command = ["gcc", "-shared", "-fPIC", f"-I{ROOT}/sdk/include", f'-DNAME="{name}"', source]
    subprocess.run([*command, *flags, "-o", file], check=True)


def name_in(file):
    return opmux.Runtime(plugins=[file]).plugins()[0]["name"]


def test_a_new_runtime_runs_a_rebuilt_plugin():
    runtimes = {}
    for name in ("first", "second", "third"):
        build_plugin("mine.so", name)
        runtimes[name] = opmux.Runtime(plugins=["mine.so"])
        assert name_in("mine.so") == name
    for name, rt in runtimes.items():
        assert rt.explain("add.Tensor", "float32")["chosen"] == name
        assert rt.call("add.Tensor", torch.ones(1), 2) == 3


def test_a_rebuilt_library_that_the_plugin_needs_is_an_error(tmp_path):
    build_plugin("libhelper.so", "helper")
    build_plugin("mine.so", "mine", "-Wl,--no-as-needed", tmp_path / "libhelper.so")
    assert name_in("mine.so") == "mine"
    build_plugin("libhelper.so", "helper", "-O1")
    with pytest.raises(opmux.FileError, match=r"older .*libhelper.so; restart"):
        name_in("mine.so")


def test_a_plugin_whose_statics_would_be_the_old_ones_is_an_error():
    Path("table.cpp").write_text("inline int scale = 2; int get() { return scale; }")
    bash("g++ -std=c++17 -fPIC -c table.cpp")
    build_plugin("mine.so", "first", "table.o")
    assert name_in("mine.so") == "first"
    build_plugin("mine.so", "second", "table.o")
    with pytest.raises(opmux.FileError, match="-fvisibility=hidden"):
        name_in("mine.so")


@pytest.mark.parametrize("damage", ["cp next mine.so", "truncate -s 0 mine.so"])
def test_a_plugin_outlives_its_file(damage):
    build_plugin("mine.so", "first")
    build_plugin("next", "second", "-O2")
    code = """
        import os, sys, numpy, opmux
        runtime = opmux.Runtime(plugins=["mine.so"], backends=["first"])
        os.system(sys.argv[1])
        assert runtime.call("add.Tensor", numpy.ones(1, "float32"), 2) == 3
        try:
            opmux.Runtime(plugins=["mine.so"])
        except opmux.FileError as error:
            print(error)
    """
    assert ("written over" if "cp" in damage else "mine.so") in python(code, damage).stdout


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
def test_a_plugin_loads_however_it_was_stripped(hash_style):
    build_plugin("mine.so", "mine", f"-Wl,--hash-style={hash_style}")
    shutil.copy("mine.so", "kept.so")
    bash("x86_64-conda-linux-gnu-strip --keep-symbol=create kept.so")
    content = bytearray(Path("mine.so").read_bytes())
    del content[int.from_bytes(content[40:48], "little") :]
    content[40:48], content[60:64] = bytes(8), bytes(4)
    Path("bare.so").write_bytes(content)
    for file in ("kept.so", "bare.so"):
        assert report("plugins", "--load", file)["plugins"][0]["name"] == "mine"
