"""The Python package, without the bridge to PyTorch."""

import gc
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import torch

import opmux


def test_needs_neither_pytorch_nor_numpy():
    script = """
import sys
sys.modules["torch"] = sys.modules["numpy"] = None
import opmux
rt = opmux.Runtime()
print(rt.call("aten::mul.Scalar", rt.call("aten::arange", 3), 2).tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[0, 2, 4]\n", "")


def test_tensors_are_shared_not_copied(runtime):
    array = np.arange(12, dtype=np.float32).reshape(3, 4)[::-1, 1::2]
    view = runtime.call("aten::alias", array)
    assert np.shares_memory(np.from_dlpack(view), array)
    assert (view.shape, view.strides, view.dtype) == ((3, 2), (-4, 2), "float32")
    assert runtime.call("aten::add.Tensor", array, array, alpha=2).tolist() == (3 * array).tolist()

    out = torch.zeros(3, 2)
    result = runtime.call("aten::neg", array, out=out)
    assert torch.from_dlpack(result).data_ptr() == out.data_ptr()
    assert out.tolist() == (-array).tolist()


def test_memory_lives_as_long_as_its_last_user():
    array = np.ones(3)
    watch = weakref.ref(array)
    view = opmux.Runtime().call("aten::alias", array)
    unconsumed = view.__dlpack__(max_version=(1, 0))
    del array, view
    gc.collect()
    assert watch() is not None
    del unconsumed
    assert watch() is None


def test_results_have_the_schemas_shape(runtime):
    x = torch.tensor([[3.0, 8.0]])
    mantissa, exponent = torch.empty(1, 2), torch.empty(1, 2, dtype=torch.int32)
    assert isinstance(runtime.call("aten::frexp.Tensor", x, out=(mantissa, exponent)), tuple)
    assert exponent.tolist() == [[2, 4]]
    assert [part.tolist() for part in runtime.call("aten::unbind_copy.int", x)] == [[3, 8]]
    assert runtime.call("aten::sym_size.int", x, 1) == 2
    assert runtime.call("aten::_assert_scalar", True, "fine") is None


@pytest.mark.parametrize(
    "dtype", ["float16", "half", np.float16, np.dtype("float16"), torch.float16]
)
def test_dtypes_by_name_or_object(runtime, dtype):
    made = runtime.call(
        "aten::zeros",
        torch.Size([2]),
        dtype=dtype,
        device=torch.device("cpu"),
        layout=torch.strided,
    )
    assert made.dtype == "float16"


def test_numbers_and_tensors_of_other_libraries(runtime):
    x = torch.ones(2, requires_grad=True)
    assert runtime.call(
        torch.ops.aten.add.Tensor, x, np.float32(0.5), alpha=np.int64(4)
    ).tolist() == [3, 3]


def test_every_failure_is_an_opmux_error(runtime):
    x = np.ones(2, np.float32)
    frozen = np.broadcast_to(x, (2,))
    negated = torch.ones(2, dtype=torch.complex64).conj().imag
    for error, message, action in [
        (opmux.UsageError, "did you mean", lambda: runtime.call("aten::epx", x)),
        (opmux.UsageError, "must be text", lambda: runtime.call(None)),
        (opmux.UsageError, "dict", lambda: runtime.call("aten::exp", {})),
        (opmux.UsageError, "64 bits", lambda: runtime.call("aten::add.Scalar", x, 2**70)),
        (opmux.UsageError, "cannot take", lambda: runtime.call("aten::exp", np.array(["a"]))),
        (opmux.UsageError, "resolve_neg", lambda: runtime.call("aten::exp", negated)),
        (opmux.UnsupportedError, "uint16", lambda: runtime.call("aten::exp", x.astype("u2"))),
        (opmux.InvalidArgumentError, "read-only", lambda: runtime.call("aten::exp", x, out=frozen)),
        (
            opmux.InvalidArgumentError,
            "resized",
            lambda: runtime.call("aten::exp", x, out=x[:1].copy()),
        ),
        (opmux.KernelError, "by zero", lambda: runtime.call("opmux::divmod", np.arange(3), 0)),
        (opmux.OutOfMemoryError, "bytes", lambda: runtime.call("aten::zeros", [2**58])),
        (opmux.FileError, "missing.toml", lambda: opmux.Runtime(config="missing.toml")),
        (opmux.UsageError, "acme", lambda: opmux.Runtime(backends=["acme"])),
        (opmux.UsageError, "threads", lambda: opmux.Runtime(threads="two")),
    ]:
        assert issubclass(error, opmux.Error)
        with pytest.raises(error, match=message):
            action()


def test_reports(test_plugins):
    rt = opmux.Runtime(
        backends=["naive", "portable"], threads=2, plugins=[test_plugins / "naive.so"]
    )
    statuses = {plugin["name"]: plugin["status"] for plugin in rt.plugins()}
    assert statuses.pop("cuda", "disabled") == "disabled"
    assert statuses == {
        "naive": "loaded",
        "portable": "loaded",
        "simd": "disabled",
        "onednn": "disabled",
    }
    assert rt.ops("aten::relu")[0]["plugins"]["naive"] == ["float32"]
    assert rt.explain("aten::relu", torch.float64, shape=(2, 2))["chosen"] == "portable"
    rt.call("aten::relu", torch.ones(2))
    assert rt.fallbacks() == [
        {
            "op": "aten::relu",
            "dtype": "float32",
            "plugin": "naive",
            "count": 1,
            "through_host": False,
        }
    ]


def test_kernels_release_the_gil():
    rt = opmux.Runtime(backends=["portable"], threads=1)
    x, out = np.ones((600, 600)), np.zeros((600, 600))
    worker = threading.Thread(target=lambda: rt.call("aten::mm", x, x, out=out))
    worker.start()
    saw_it_half_done = False
    while worker.is_alive():
        saw_it_half_done |= out[0, 0] != out[-1, -1]
    assert saw_it_half_done


def test_more_than_2_to_the_31_elements(runtime):
    count = 2**31 + 40
    x = runtime.call("aten::ones", [count], dtype="uint8")
    array = np.from_dlpack(x)
    runtime.call("aten::add_.Scalar", x, 2)
    array[-3] = 9
    assert array[-4:].tolist() == [3, 9, 3, 3]
    assert runtime.call("aten::sum", x).tolist() == 3 * count + 6
    assert runtime.call("aten::argmax", x).tolist() == count - 3
    assert runtime.call("aten::index_select", x, 0, np.array([count - 3])).tolist() == [9]
    rows = runtime.call("aten::view", x, [-1, 8])
    assert np.from_dlpack(runtime.call("aten::select_copy.int", rows, 1, 5))[-1] == 9


def test_offsets_count_from_the_start_of_pytorchs_storage(runtime):
    view = torch.arange(6.0)[2:4]
    assert runtime.call("aten::as_strided", view, [2], [4], 1).tolist() == [1, 5]
    assert runtime.call("aten::sym_storage_offset", view) == 2


def test_long_interleaved_outs_do_not_overlap(runtime):
    memory = torch.zeros(80000)
    outs = memory[::2][:20000], memory[1::4]
    runtime.call("opmux::divmod", torch.full((20000,), 7.0), 4, out=outs)
    assert memory[:6].tolist() == [1, 3, 1, 0, 1, 3]
