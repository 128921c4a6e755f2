"""What can be checked of PyTorch's CUDA tensors without a GPU: the tensors are fake, or stand-ins,
and the test device takes CUDA's place."""

import contextlib
import types

import pytest
import torch
from model_checks import assert_matches
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional

import opmux
from opmux.torch import _bridge
from opmux.torch._capture import Capture
from opmux.torch._dynamo_graph import device_of

GPU = torch.device("cuda", 1)


@pytest.fixture
def on_gpu(test_plugins, tmp_path):
    (tmp_path / "opmux.toml").write_text("[plugins.late.options]\ndevice = 'cuda'")
    return opmux.Runtime(config=tmp_path / "opmux.toml", plugins=test_plugins / "late.so")


def found_by_compile(function, *examples):
    """A graph with the fake values that torch.compile leaves on its nodes."""

    class Noter(fx.Interpreter):
        def run_node(self, node):
            result = super().run_node(node)
            node.meta["example_value"] = result
            return result

    graph = fx.symbolic_trace(function)
    Noter(graph).run(*examples)
    return graph


def scaled_layer(x, weight, scale):
    return (torch.softmax(x @ weight, -1) * scale + torch.ones_like(x),)


def test_a_graph_of_cuda_tensors_becomes_a_program_on_their_gpu(on_gpu):
    with FakeTensorMode():
        weight = torch.nn.Parameter(torch.empty(4, 4, device=GPU), requires_grad=False)
        graph = found_by_compile(
            scaled_layer, torch.empty(3, 4, device=GPU), weight, torch.ones(())
        )
        assert device_of(graph) == GPU
        capture = Capture(graph, on_gpu, GPU)
    # The host could not read a weight there to see whether it has changed.
    assert capture.weights == []
    program, passed = capture.load({})
    inputs = torch.randn(3, 4), torch.randn(4, 4), torch.tensor(0.5)
    (result,) = program(*(inputs[at] for at in passed))
    assert result.device == "cuda:1"
    assert_matches([result], scaled_layer(*inputs))


def test_a_graph_on_several_devices_has_none():
    with FakeTensorMode():
        x = torch.empty(3, device=GPU)
        assert device_of(found_by_compile(lambda x: (x.sum().cpu(),), x)) is None
        assert device_of(found_by_compile(lambda x, y: (x + 1, y + 1), x, torch.ones(()))) is None
        assert device_of(found_by_compile(lambda x: (x + 1,), torch.ones(()))).type == "cpu"


@pytest.fixture
def current_gpu(monkeypatch):
    """Has PyTorch say that the second GPU is current, with its default stream."""
    monkeypatch.setattr(torch.cuda, "current_device", lambda: GPU.index)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda _: types.SimpleNamespace(cuda_stream=0)
    )


@pytest.mark.usefixtures("current_gpu")
def test_an_op_runs_on_the_current_gpu_and_stream(on_gpu, portable, monkeypatch):
    # PyTorch could not take the result.
    monkeypatch.setattr(_bridge._Call, "take", lambda self, result, may_alias: result)
    ones = torch.ops.aten.ones.default, ([2],), {"device": torch.device("cuda")}
    result = _bridge.run(on_gpu, *ones)
    assert (result.device, result.tolist()) == ("cuda:1", [1, 1])

    class Producer:
        __dlpack_device__ = result.__dlpack_device__

        def __dlpack__(self, **keywords):
            asked.append(keywords["stream"])
            return result.__dlpack__(**keywords)

    asked = []
    on_gpu.call("aten::neg", Producer())
    assert asked == [1]  # DLPack's name for the default stream
    with pytest.raises(opmux.UnsupportedError, match="provides the device cuda:1"):
        _bridge.run(portable, *ones)


def test_a_tensors_gpu_is_current_while_pytorch_exports_it(on_gpu, monkeypatch):
    there = on_gpu.call("aten::arange", 3, device=GPU)
    current = []

    @contextlib.contextmanager
    def make_current(tensor):
        current.append(GPU)
        yield
        current.pop()

    class StandIn:
        is_cuda, requires_grad, is_broken = True, False, False
        __dlpack_device__ = there.__dlpack_device__

        def __dlpack__(self, **keywords):
            if current != [GPU] or self.is_broken:
                raise BufferError("cannot export")
            return there.__dlpack__(**keywords)

        def __getattr__(self, name):
            return getattr(torch.arange(3), name)

        def detach(self):
            return self

        def as_strided(self, *place):
            return self

    monkeypatch.setattr(torch.cuda, "device_of", make_current)
    tensor = StandIn()
    assert on_gpu.call("aten::neg", tensor).tolist() == [0, -1, -2]
    tensor.is_broken = True
    with pytest.raises(opmux.UsageError, match="cannot export"):
        on_gpu.call("aten::neg", tensor)
    assert current == []


def gpu_attention(kernel, query, key, value, mask, is_causal):
    """What PyTorch makes of attention on a GPU. A mode gets the call whatever its device."""
    op = getattr(torch.ops.aten, f"_scaled_dot_product_{kernel}_attention")
    more = () if kernel == "flash" else (mask, False)
    return op(query, key, value, *more, 0.0, is_causal, scale=0.3)[0]


@pytest.mark.parametrize("kernel", ["flash", "efficient", "cudnn"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_a_mode_runs_the_attention_kernels_of_a_gpu(portable, kernel, is_causal):
    torch.manual_seed(0)
    query = torch.randn(2, 5, 4, 8).transpose(1, 2) if is_causal else torch.randn(2, 4, 5, 8)
    key, value = torch.randn(2, 2, 4 if kernel == "efficient" else 2, 5, 8)
    mask = None if is_causal or kernel == "flash" else torch.randn(2, 4, 5, 5)
    operands = query, key, value, mask
    with opmux.torch.Mode(portable):
        result = gpu_attention(kernel, *operands, is_causal)
    expected = functional.scaled_dot_product_attention(
        *operands, is_causal=is_causal, scale=0.3, enable_gqa=True
    )
    torch.testing.assert_close(result, expected)
    on_meta = [x if x is None else x.to("meta") for x in operands]
    assert result.stride() == gpu_attention(kernel, *on_meta, is_causal).stride()
    with opmux.torch.Mode(portable), pytest.raises(opmux.UnsupportedError, match=kernel):
        gpu_attention(kernel, query.requires_grad_(), key, value, mask, is_causal)
