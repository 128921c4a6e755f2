"""Devices from Python and from the command, on the test-only device."""

from pathlib import Path

import numpy as np
import pytest
from command import opmux as command
from command import report

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


class Foreign:
    """Another library's tensor, which notes the stream that it is asked to be ready for."""

    def __init__(self, tensor):
        self.tensor = tensor
        self.streams = []

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **keywords):
        self.streams.append(keywords["stream"])
        return self.tensor.__dlpack__(**keywords)


def test_python_moves_tensors_and_follows_the_stream_protocol(test_plugins):
    producer, consumer = (opmux.Runtime(plugins=test_plugins / "late.so") for _ in range(2))
    x = producer.call("aten::_to_copy", np.arange(3.0), device="ext")
    assert (x.device, x.__dlpack_device__()) == ("ext:0", (12, 0))
    foreign = Foreign(producer.call("aten::neg", x))
    y = consumer.call("aten::mul.Tensor", foreign, 2)
    assert foreign.streams[0] > 2
    assert y.tolist() == [0, -2, -4]
    assert np.from_dlpack(y, device="cpu").tolist() == [0, -2, -4]
    assert consumer.explain("exp", "float32", device="ext")["chosen"] == "late"
    with pytest.raises(opmux.Error, match="other is on cpu"):
        consumer.call("aten::add.Tensor", y, np.ones(3))
    index = consumer.call("aten::full", [1], 5, dtype="int64", device="ext")
    consumer.call("aten::index_select", y, 0, index)
    with pytest.raises(opmux.Error, match="index_select"):
        consumer.synchronize()


def test_the_commands_take_a_device(test_plugins):
    late = ["--load", test_plugins / "late.so", "--device", "ext"]
    result = report("call", "aten::add.Tensor", "[1.0,2]", 3, *late)
    assert (result["plugin"], result["outputs"][0]["values"]) == ("late", [4, 5])
    assert report("call", "aten::arange", 3, *late)["plugin"] == "late"
    assert (
        "out of range" in command("call", "index_select", "[1.0]", 0, "[4]", *late, status=1).stderr
    )
    (row,) = report("bench", "--op", "aten::neg", "--shape", "8,8", *late)["rows"]
    assert set(row["plugins"]) == {"late"}

    Path("few.toml").write_text(
        "[plugins.late.options]\nops = 'aten::add.Tensor aten::mm'\ncopies = false"
    )
    few = ["--config", "few.toml", "--dtype", "float16,int32", "--no-deep"]
    (plugin,) = report("conform", *late, *few)["plugins"]
    assert (plugin["name"], plugin["device"]) == ("late", "ext:0")
    assert plugin["passed"] > 1000


def test_work_that_is_left_on_another_stream_is_caught(test_plugins):
    Path("strays.toml").write_text("[plugins.late.options]\nops = 'aten::exp'\nquirk = 'strays'")
    words = ["--load", test_plugins / "late.so", "--device=ext", "--config=strays.toml"]
    words += ["--op=aten::exp", "--dtype=float32"]
    failures = report("conform", *words, "--quick", "--no-cases", status=1)["failures"]
    assert (failures[0]["op"], failures[0]["kind"]) == ("aten::exp", "wrong")
    assert "fault" in report("bench", *words, status=1)["rows"][0]["plugins"]["late"]


def test_without_a_driver_cuda_says_so():
    plugins = {plugin["name"]: plugin for plugin in report("plugins")["plugins"]}
    if plugins.get("cuda", {}).get("status") != "unavailable":
        pytest.skip("needs the cuda plugin on a machine without a GPU")
    assert "driver" in plugins["cuda"]["reason"] or "GPU" in plugins["cuda"]["reason"]
    assert (
        plugins["cuda"]["reason"]
        in command("call", "exp", "[1]", "--device", "cuda", status=2).stderr
    )
    opmux.Runtime()
    assert (
        "cuda_kernels" not in Path("/proc/self/maps").read_text()
        or "driver" not in plugins["cuda"]["reason"]
    )


SCALAR = np.array(2.5, "float32")
OPERANDS = [
    ("aten::mul.Tensor", lambda x: (x, SCALAR)),
    ("aten::sub.Tensor", lambda x: (SCALAR, x)),
    ("aten::div.Tensor", lambda x: (x, np.array(0.1))),
    ("aten::add_.Tensor", lambda x: (x, np.array(3))),
    ("aten::pow.Tensor_Tensor", lambda x: (SCALAR, x)),
    ("aten::gt.Tensor", lambda x: (x, SCALAR)),
    ("aten::where.self", lambda x: (np.array(False), SCALAR, x)),
    ("aten::clamp.Tensor", lambda x: (x, np.array(1.5, "float32"), SCALAR)),
    ("aten::xlogy.Tensor", lambda x: (SCALAR, x)),
    ("aten::fill_.Tensor", lambda x: (x, SCALAR)),
]


@pytest.mark.parametrize("plugin", ["late", "simulated"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_cpu_tensor_without_dims_may_be_an_operand(test_plugins, portable, plugin, dtype):
    runtime = opmux.Runtime(plugins=test_plugins / f"{plugin}.so")
    for op, arguments in OPERANDS:
        x = np.array([1, 2, 3, 700], dtype) ** 0.5
        result = runtime.call(op, *arguments(runtime.call("aten::_to_copy", x, device="ext")))
        expected = portable.call(op, *arguments(x))
        assert (result.device, result.dtype) == ("ext:0", expected.dtype), op
        np.testing.assert_allclose(result.tolist(), expected.tolist(), 4 * np.finfo(dtype).eps)


def test_a_cpu_tensor_without_dims_is_read_at_once_and_never_written(test_plugins):
    runtime = opmux.Runtime(plugins=test_plugins / "late.so")
    x, scalar = runtime.call("aten::ones", [], device="ext"), np.array(2, "float32")
    y = runtime.call("aten::add.Tensor", x, scalar)
    scalar += 5
    assert y.tolist() == 3
    with pytest.raises(opmux.InvalidArgumentError, match="is on cpu"):
        runtime.call("aten::add_.Tensor", scalar, x)
    with pytest.raises(opmux.InvalidArgumentError, match="is on cpu"):
        runtime.call("aten::add.Tensor", x, scalar.reshape(1))
    # A view of a copy would not be one of the tensor.
    with pytest.raises(opmux.InvalidArgumentError, match="is on cpu"):
        runtime.call("aten::expand_as", scalar, x)


def test_cached_memory_can_be_given_back(test_plugins):
    Path("opmux.toml").write_text("[plugins.late.options]\njournal = 'journal'")
    runtime = opmux.Runtime(config="opmux.toml", plugins=test_plugins / "late.so")
    runtime.call("aten::empty.memory_format", [100], device="ext")
    assert Path("journal").read_text().split() == ["allocate"]
    runtime.release_device_memory()
    assert Path("journal").read_text().split() == ["allocate", "release"]
