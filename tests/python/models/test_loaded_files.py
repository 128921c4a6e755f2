"""A loaded model does not depend on its file, and only what is needed of a file is read."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from command import python
from exported import Functional
from strangers import MODEL, PICTURES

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
