"""What was loaded does not depend on its file, and a new runtime runs a plugin's new code."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from command import bash, python, report
from exported import Functional
from strangers import MODEL, PICTURES, ROOT

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


def save_lookup(value, rows=4096):
    def look_up(index, table, weight, count):
        count.add_(value)
        return torch.nn.functional.linear(table[index], weight).mean() + count.mean()

    sizes = {"table": (rows, 64), "weight": (128, 64), "count": (8192,)}
    model = Functional(look_up, **{name: torch.full(size, value) for name, size in sizes.items()})
    torch.export.save(torch.export.export(model, (torch.arange(32),)), "m.pt2")


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(
    "spoil",
    [lambda: save_lookup(3.0, 64), lambda: os.truncate("m.pt2", 0), lambda: os.remove("m.pt2")],
    ids=["overwritten", "truncated", "deleted"],
)
def test_a_program_outlives_its_file(runtime, spoil, optimize):
    save_lookup(1.0)
    used, unused = (runtime.load("m.pt2", optimize=optimize) for _ in range(2))
    index = torch.arange(4064, 4096)
    assert used(index)[0] == 66
    spoil()
    used.reset()
    assert [float(program(index)[0]) for program in (used, unused, used.instance())] == [66] * 3


def test_weights_leave_no_file_and_need_no_room_on_a_disk(tmp_path):
    save_lookup(1.0)
    code = """
        import os, resource, sys, opmux
        rt = opmux.Runtime()
        if sys.argv[1] == "no room":
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        descriptors = os.listdir("/proc/self/fd")
        program = rt.load("m.pt2")
        assert (os.listdir("/proc/self/fd"), os.listdir()) == (descriptors, ["m.pt2"])
        assert program(rt.call("arange", 32))[0] == 66
        print(os.getcwd() in open("/proc/self/maps").read())
    """
    assert python(code, "room", TMPDIR=str(tmp_path)).stdout == "True\n"
    assert python(code, "no room", TMPDIR=str(tmp_path)).stdout == "False\n"


def test_a_model_without_its_root_folder_or_within_another(runtime):
    pictures = np.load(PICTURES)
    for root in ("", "a/b/"):
        with zipfile.ZipFile(MODEL) as old, zipfile.ZipFile("again.pt2", "w") as new:
            for name in old.namelist():
                new.writestr(root + name.split("/", 1)[1], old.read(name))
        outputs = [runtime.load(file)(pictures)[0].tolist() for file in ("again.pt2", MODEL)]
        assert outputs[0] == outputs[1]


def test_an_executorch_program_is_named(runtime):
    Path("m.pte").write_bytes(b"\x1c\0\0\0ET12" + bytes(100))
    with pytest.raises(opmux.FileError, match="ExecuTorch"):
        runtime.load("m.pte")


@pytest.mark.parametrize("archive", ["big.npz", "big.safetensors"])
def test_one_array_of_a_large_archive_takes_only_its_own_memory(archive):
    size = 128 << 20
    if archive.endswith(".npz"):
        np.savez(archive, big=np.zeros(size, "uint8"), small=np.ones(1, "uint8"))
    else:
        header = '{"small":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},"big":'
        header += f'{{"dtype":"U8","shape":[{size}],"data_offsets":[1,{size + 1}]}}}}'
        Path(archive).write_bytes(len(header).to_bytes(8, "little") + header.encode() + b"\1")
        os.truncate(archive, os.path.getsize(archive) + size)
    code = """
        import resource, subprocess, sys
        subprocess.run(["opmux", "call", "abs", sys.argv[1]], check=True)
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
    """
    values, kibibytes = python(code, f"{archive}:small").stdout.splitlines()
    assert values.endswith("[1]")
    assert int(kibibytes) << 10 < size / 2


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
