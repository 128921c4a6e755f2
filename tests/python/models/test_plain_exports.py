"""Models that need more than the usual ops, saved by PyTorch alone and run as they are."""

import pytest
import torch
import transformers
from architectures import Case, hub, keep_scale, lstm, mixtral, tokens
from model_checks import Function, assert_matches, eager, save
from torch import nn
from torch.export import Dim
from torch.export._patches import (
    register_gru_while_loop_decomposition,
    register_lstm_while_loop_decomposition,
)
from torch.nn import functional


def mobilenet_v3():
    def convolution(inputs, outputs, kernel, **options):
        layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
        return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.Hardswish(True))

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(convolution(3, 8, 3), convolution(8, 8, 5, groups=8))
            squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 4, 1), nn.ReLU(True)
            self.gate = nn.Sequential(*squeeze, nn.Conv2d(4, 8, 1), nn.Hardsigmoid(True))
            self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.2, True), nn.Linear(512, 5))

        def forward(self, x):
            x = self.stem(x)
            return (self.head(x * self.gate(x) + functional.hardsigmoid(x)),)

    return Case(Model(), {"x": torch.randn(2, 3, 8, 8)})


SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


def dinov2():
    # Another size than it was made for, so that it resizes its position embeddings.
    inputs = {"pixel_values": torch.randn(2, 3, 20, 24)}
    return hub(transformers.Dinov2Model, SMALL | {"image_size": 12, "patch_size": 4}, inputs)


def wav2vec2():
    config = SMALL | {"intermediate_size": 16, "conv_dim": (8, 8), "conv_stride": (5, 2)}
    config |= {"conv_kernel": (10, 3), "num_conv_pos_embeddings": 4}
    config |= {"num_conv_pos_embedding_groups": 2}
    return hub(transformers.Wav2Vec2Model, config, {"input_values": torch.randn(2, 200)})


def log_mel():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("filters", torch.rand(8, 21))

        def forward(self, audio):
            window = torch.hann_window(40)
            spectrum = torch.stft(audio, 40, 16, window=window, return_complex=True)
            mel = (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
            return (torch.maximum(mel, mel.max() - 8),)

    return Case(Model(), {"audio": torch.randn(2, 320)})


def mamba():
    config = {"vocab_size": 50, "hidden_size": 8, "state_size": 4, "num_hidden_layers": 1}
    return hub(transformers.MambaModel, config, {"input_ids": tokens(4)}, use_cache=False)


def qwen3_5():
    config = SMALL | {"vocab_size": 50, "intermediate_size": 16, "num_hidden_layers": 2}
    config |= {"layer_types": ["linear_attention", "full_attention"], "num_key_value_heads": 1}
    config |= {"head_dim": 32, "linear_key_head_dim": 4, "linear_value_head_dim": 4}
    config |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
    return hub(transformers.Qwen3_5TextModel, config, {"input_ids": tokens(5)}, use_cache=False)


pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes")
MODELS = mobilenet_v3, dinov2, wav2vec2, log_mel, lstm, mixtral, mamba, qwen3_5


@pytest.mark.parametrize("make", MODELS, ids=lambda make: make.__name__)
def test_a_plain_export_runs(make, runtime, tmp_path):
    torch.manual_seed(0)
    case = make()
    keep_scale(case.model).eval()
    program = runtime.load(save(case.model, case.args, tmp_path / "model.pt2"))
    for args in case.args, [x.flip(0) for x in case.args]:
        assert_matches(program(*args), eager(case.model, *args))


def run_at_lengths(runtime, folder, model, shape_for, lengths, dims):
    """Exports at the first length, with `dims` dynamic, and runs at all of them."""
    inputs = [torch.randn(shape_for(length)) for length in lengths]
    sizes = ((dict.fromkeys(dims, Dim.DYNAMIC),),)
    program = runtime.load(save(model, (inputs[0],), folder / "model.pt2", dynamic_shapes=sizes))
    for x in inputs:
        assert_matches(program(x), eager(model, x))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_takes_any_length(kind, runtime, tmp_path, monkeypatch):
    # PyTorch remembers the kernel of an earlier export, and would not see the ones below.
    for op in torch.ops.aten.lstm.input, torch.ops.aten.gru.input:
        monkeypatch.setattr(op, "_dispatch_cache", {})
    model = Function(lambda m, x: m.layer(x))
    model.layer = kind(3, 4, batch_first=True).eval()
    # Without these, PyTorch itself fixes the length. The file holds the layer as one op either way.
    with register_lstm_while_loop_decomposition(), register_gru_while_loop_decomposition():
        run_at_lengths(runtime, tmp_path, model, lambda n: (2, n, 3), (5, 2, 300), [1])


def test_scans_take_any_length(runtime, tmp_path):
    model = Function(lambda _, x: (x.cumprod(1), *x.cummax(1), *x.cummin(1), x.logcumsumexp(1)))
    run_at_lengths(runtime, tmp_path, model, lambda n: (2, n), (6, 2, 11, 130), [1])


@pytest.mark.parametrize(
    ("count", "modes"),
    [(1, ["linear"]), (2, ["bilinear", "bicubic"]), (3, ["trilinear"])],
    ids=["1d", "2d", "3d"],
)
def test_resizing_takes_any_size(count, modes, runtime, tmp_path):
    modes = ["nearest", "nearest-exact", *modes]
    model = Function(lambda _, x: [functional.interpolate(x, size=5, mode=one) for one in modes])
    dims = range(2, 2 + count)
    run_at_lengths(runtime, tmp_path, model, lambda n: (1, 2, *[n] * count), (4, 6, 5, 13), dims)
