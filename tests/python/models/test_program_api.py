"""What a program says of its inputs and outputs, and where it can be loaded from."""

import io
import mmap
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from command import report
from exported import Functional, archive_of
from torch.utils._pytree import tree_map

import opmux
from opmux import _core

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

X = torch.arange(6.0).reshape(2, 3)


def saved(model, *args, **options):
    return archive_of(model=torch.export.export(model, args, **options))


def test_inputs_and_outputs_of_every_kind(runtime):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))
            self.register_buffer("table", torch.ones(5, dtype=torch.int8))

        def forward(self, x, count, flag, mode, mask):
            self.calls.add_(1)
            return x[:, 1:] * count, x.sum(), x.nonzero(), self.table + 1, x.shape[0], None

    args = X, 4, True, "fast", None
    dynamic = {0: torch.export.Dim("batch")}, torch.export.Dim.DYNAMIC, None, None, None
    exported = torch.export.export(Model(), args, dynamic_shapes=dynamic)
    for form in exported, exported.run_decompositions():
        program = runtime.load(archive_of(model=form))
        assert program.inputs == [
            {"name": "x", "dtype": "float32", "shape": (None, 3)},
            {"name": "count", "dtype": "int64", "shape": None},
            {"name": "flag", "dtype": "bool", "shape": None, "value": True},
            {"name": "mode", "dtype": None, "shape": None, "value": "fast"},
            {"name": "mask", "dtype": None, "shape": None, "value": None},
        ]
        assert program.outputs == [
            {"name": "out0", "dtype": "float32", "shape": (None, 2)},
            {"name": "out1", "dtype": "float32", "shape": ()},
            {"name": "out2", "dtype": "int64", "shape": (None, 2)},
            {"name": "out3", "dtype": "int8", "shape": (5,)},
            {"name": "out4", "dtype": "int64", "shape": None},
            {"name": "out5", "dtype": None, "shape": None, "value": None},
        ]
        assert type(program(X, 4)) is tuple


@pytest.fixture(scope="module")
def with_dict():
    return saved(Functional(lambda x: {"logits": x * 2, "class": x.argmax(1)}), X)


def test_outputs_that_were_a_dict_keep_their_names(runtime, with_dict):
    program = runtime.load(with_dict)
    assert [output["name"] for output in program.outputs] == ["logits", "class"]
    result = program(X)
    for outputs in result, pickle.loads(pickle.dumps(result)), tree_map(torch.from_dlpack, result):
        logits, best = outputs
        assert isinstance(outputs, tuple)
        assert outputs["logits"] is outputs.logits is outputs[0] is logits
        assert outputs["class"] is outputs[-1] is outputs[1:][0] is best
        assert (logits.tolist(), best.tolist()) == ((X * 2).tolist(), [2, 2])
    with pytest.raises(KeyError, match="loss"):
        result["loss"]


def test_the_command_saves_outputs_by_their_names(with_dict):
    Path("m.pt2").write_bytes(with_dict)
    np.save("x.npy", X)
    outputs = report("run", "m.pt2", "x.npy", "-o", "y.npz")["outputs"]
    assert [output["name"] for output in outputs] == ["logits", "class"]
    with np.load("y.npz") as arrays:
        assert {name: arrays[name].tolist() for name in arrays} == {
            "logits": (X * 2).tolist(),
            "class": [2, 2],
        }


@pytest.fixture(scope="module")
def accumulator():
    """One weight is large enough for the weight file, and the other goes to the heap."""

    def accumulate(x, table, total):
        return total.add_(x) + table[-1]

    return saved(Functional(accumulate, table=torch.ones(4096, 3), total=torch.zeros(2, 3)), X)


def test_a_program_does_not_depend_on_the_bytes_that_it_came_from(runtime, accumulator):
    content = bytearray(accumulator)
    program = runtime.load(content)
    content[:] = bytes(len(content))
    content.clear()
    program(X)
    assert program(X)[0].tolist() == (2 * X + 1).tolist()
    program.reset()
    assert program(X)[0].tolist() == (X + 1).tolist()


def test_any_buffer_will_do(runtime, accumulator):
    array = np.frombuffer(accumulator, np.uint8)
    with mmap.mmap(-1, len(accumulator)) as mapped:
        mapped.write(accumulator)
        buffers = accumulator, io.BytesIO(accumulator).getbuffer(), array, array.repeat(2)[::2]
        programs = [runtime.load(buffer) for buffer in (*buffers, mapped)]
    assert [program(X)[0].tolist() for program in programs] == [(X + 1).tolist()] * 5


def test_bytes_that_are_no_model(runtime, accumulator):
    for content, reason in [
        (b"", "it is empty"),
        (b"model.pt2", "not a zip archive"),
        (b"GGUF" + bytes(20), "GGUF"),
        (accumulator[:-100], "truncated"),
        (accumulator.replace(np.float32(1).tobytes() * 4, bytes(16), 1), "checksum"),
    ]:
        for load in runtime.load, runtime.load_all:
            with pytest.raises(opmux.FileError, match=f"the model in memory: .*{reason}"):
                load(content)
    with pytest.raises(opmux.UsageError, match="a file's bytes, not 7"):
        runtime.load(7)


def graph_in(content):
    return zipfile.ZipFile(io.BytesIO(content)).read("archive/models/model.json")


def test_a_graph_in_memory_borrows_its_weights_and_copies_its_buffers(runtime, accumulator):
    weights = {"table": torch.ones(3, 4097)[:, 1:].T, "total": torch.zeros(2, 3)}
    core = _core.load_graph(runtime._core, graph_in(accumulator), weights, optimize=False)
    program = opmux.Program(core)
    assert program(X)[0].tolist() == (X + 1).tolist()
    assert not weights["total"].any()
    # Only a change, which a real caller must not make, can show that there was no copy.
    weights["table"].fill_(5)
    del weights
    assert program(X)[0].tolist() == (2 * X + 5).tolist()


def test_a_graph_in_memory_needs_its_weights(runtime, accumulator):
    total = torch.zeros(2, 3)
    for weights, reason in [
        ({}, "lacks the weight 'table'"),
        ({"table": total}, "not what the graph takes"),
        ({"table": np.ones((4096, 3), np.float32)[::-1]}, "negative stride"),
    ]:
        with pytest.raises(opmux.FileError, match=reason):
            _core.load_graph(runtime._core, graph_in(accumulator), {"total": total} | weights)


def test_a_lazily_negated_or_conjugated_input_is_refused(runtime):
    conjugate = torch.tensor([1 + 2j, 3 - 4j]).conj()
    for x, reason in (conjugate, "conjugate"), (conjugate.imag, "resolve_neg"):
        program = runtime.load(saved(Functional(lambda x: x + 1), x.clone()))
        with pytest.raises(opmux.UsageError, match=reason):
            program(x)
        with pytest.raises(opmux.UsageError, match=reason):
            runtime.call("aten::cat", [x, x])
