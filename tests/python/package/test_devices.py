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
