"""Small random models of the usual architectures, besides the six of the benchmarks."""

import sys
from pathlib import Path

import torch
import transformers
from torch import nn
from torch.nn import functional

sys.path.append(str(Path(__file__).resolve().parents[3] / "scripts/models"))
import benchmark_models
from benchmark_models import Case, keep_scale

__all__ = ["OTHERS", "benchmark_models", "build"]


class FirstOutput(nn.Module):
    def __init__(self, model, names, **fixed):
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *inputs):
        return (self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)[0],)


def hub(kind, config, inputs, **fixed):
    return Case(FirstOutput(kind(kind.config_class(**config)), list(inputs), **fixed), inputs)


def tokens(length):
    return torch.randint(3, 50, (2, length))


def text(length=9):
    mask = torch.ones(2, length, dtype=torch.int64)
    mask[1, -3:] = 0
    return {"input_ids": tokens(length), "attention_mask": mask}


ENCODER_DECODER = {"vocab_size": 50, "d_model": 16} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}


def t5():
    config = {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1}
    inputs = text() | {"decoder_input_ids": tokens(5)}
    return hub(transformers.T5ForConditionalGeneration, config, inputs, use_cache=False)


def whisper():
    config = ENCODER_DECODER | {"num_mel_bins": 8, "max_source_positions": 10, "pad_token_id": 0}
    config |= {"bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    inputs = {"input_features": torch.randn(2, 8, 20), "decoder_input_ids": tokens(5)}
    return hub(transformers.WhisperForConditionalGeneration, config, inputs, use_cache=False)


def bart():
    return hub(transformers.BartForConditionalGeneration, ENCODER_DECODER, text(), use_cache=False)


def swin():
    config = {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2]}
    inputs = {"pixel_values": torch.randn(2, 3, 32, 32)}
    return hub(transformers.SwinForImageClassification, config | {"window_size": 4}, inputs)


def convnext():
    config = {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]}
    inputs = {"pixel_values": torch.randn(2, 3, 32, 32)}
    return hub(transformers.ConvNextModel, config | {"layer_scale_init_value": 0.5}, inputs)


def distilbert():
    config = {"vocab_size": 50, "dim": 16, "hidden_dim": 32, "n_layers": 1, "n_heads": 2}
    return hub(transformers.DistilBertModel, config, text())


def mixtral():
    config = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 1, "num_local_experts": 4}
    return hub(
        transformers.MixtralModel, config | {"initializer_range": 0.3}, text(), use_cache=False
    )


def padding():
    return text()["attention_mask"] == 0


class EncoderLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def forward(self, x, padded):
        return (self.layer(x, src_key_padding_mask=padded),)


def encoder_layer():
    return Case(EncoderLayer(), {"x": torch.randn(2, 9, 16), "padded": padding()})


def multihead_attention():
    memory = torch.randn(9, 2, 16)
    inputs = {"query": torch.randn(5, 2, 16), "key": memory, "value": memory + 1}
    return Case(nn.MultiheadAttention(16, 2), inputs | {"key_padding_mask": padding()})


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 8, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(16, 4, batch_first=True)

    def forward(self, x):
        states, (_, cell) = self.lstm(x)
        return self.gru(states)[0], cell


def lstm():
    return Case(Recurrent(), {"x": torch.randn(2, 3, 6)})


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(True))
        self.middle = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding="same"), nn.GroupNorm(4, 16), nn.SiLU()
        )
        self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 2, 2), nn.InstanceNorm2d(8), nn.PReLU())
        self.head = nn.Conv2d(32, 2, 1)

    def forward(self, x):
        skip = self.down(x)
        low = self.middle(skip)
        smooth = functional.interpolate(low, scale_factor=2, mode="bilinear")
        return (self.head(torch.cat([skip, self.up(low), smooth], 1)),)


def unet():
    return Case(UNet(), {"x": torch.randn(2, 3, 16, 16)})


OTHERS = {
    make.__name__: make
    for make in (
        *(t5, whisper, bart, swin, convnext, distilbert, mixtral),
        *(encoder_layer, multihead_attention, lstm, unet),
    )
}


def build(name):
    if name not in OTHERS:
        return benchmark_models.build(name, small=True)
    torch.manual_seed(0)
    case = OTHERS[name]()
    keep_scale(case.model).eval()
    return case
