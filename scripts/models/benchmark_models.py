"""The six benchmark models, each with its inputs, at full size or small enough for a test."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor, nn

TOKENS = 128
PIXELS = 224


@dataclass
class Case:
    model: nn.Module
    inputs: dict[str, Tensor]

    @property
    def args(self) -> tuple[Tensor, ...]:
        return tuple(self.inputs.values())

    def expected(self) -> tuple[Tensor, ...]:
        with torch.inference_mode():
            return tuple(self.model(*self.args))


class _Wrapper(nn.Module):
    """Gives plain tuples, and names the inputs."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.eval()


class Classifier(_Wrapper):
    def forward(self, pixel_values: Tensor) -> tuple[Tensor, ...]:
        return (self.model(pixel_values).logits,)


class Encoder(_Wrapper):
    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, ...]:
        result = self.model(input_ids, attention_mask=attention_mask)
        return result.last_hidden_state, result.pooler_output


class Decoder(_Wrapper):
    def forward(self, input_ids: Tensor) -> tuple[Tensor, ...]:
        return (self.model(input_ids, use_cache=False).logits,)


def keep_scale(model: nn.Module) -> nn.Module:
    """Random weights under which activations stay near 1, and no bias or norm is the identity.

    With its own initialisation MobileNetV2 gives about 1e-21, which passes any absolute bound.
    """
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, (nn.Conv2d, nn.Linear)):
                module.weight.normal_(0, module.weight[0].numel() ** -0.5)
            if isinstance(module, (nn.BatchNorm2d, nn.LayerNorm)):
                module.weight.uniform_(0.8, 1.6)
            for name in ("bias", "running_mean"):
                if isinstance(shift := getattr(module, name, None), Tensor):
                    shift.normal_(0, 0.1)
            if isinstance(module, nn.BatchNorm2d) and module.running_var is not None:
                module.running_var.uniform_(0.7, 1.3)
    return model


def random_model(kind: Any, **config: object) -> nn.Module:
    return keep_scale(kind(kind.config_class(**config)))


def _images(model: nn.Module, small: bool) -> Case:
    side = 32 if small else PIXELS
    return Case(Classifier(model), {"pixel_values": torch.randn(1, 3, side, side)})


def _tokens(model: Any, small: bool) -> Tensor:
    return torch.randint(model.config.vocab_size, (1, 12 if small else TOKENS))


_SMALL_TRANSFORMER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def _resnet50(small: bool) -> Case:
    kind = transformers.ResNetForImageClassification
    if not small:
        return _images(kind.from_pretrained("microsoft/resnet-50"), small)
    model = random_model(
        kind, embedding_size=16, hidden_sizes=[32, 64], depths=[2, 1], num_labels=10
    )
    return _images(model, small)


def _vit(small: bool) -> Case:
    kind = transformers.ViTForImageClassification
    if not small:
        return _images(kind.from_pretrained("google/vit-base-patch16-224"), small)
    model = random_model(kind, **_SMALL_TRANSFORMER, image_size=32, patch_size=8, num_labels=10)
    return _images(model, small)


def _mobilenetv2(small: bool) -> Case:
    kind = transformers.MobileNetV2ForImageClassification
    model = random_model(
        kind, depth_multiplier=0.25 if small else 1.0, num_labels=10 if small else 1001
    )
    return _images(model, small)


def _minilm(small: bool) -> Case:
    kind = transformers.BertModel
    if small:
        model = random_model(kind, **_SMALL_TRANSFORMER, vocab_size=99)
    else:
        model = kind.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ids = _tokens(model, small)
    # Padding at the end, so that the mask matters.
    mask = (torch.arange(ids.shape[1]) < ids.shape[1] * 7 // 8).long()[None].clone()
    return Case(Encoder(model), {"input_ids": ids, "attention_mask": mask})


def _distilgpt2(small: bool) -> Case:
    kind = transformers.GPT2LMHeadModel
    if small:
        sizes = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64, "vocab_size": 99}
        model = random_model(kind, **sizes, bos_token_id=0, eos_token_id=0, initializer_range=0.2)
    else:
        model = kind.from_pretrained("distilbert/distilgpt2")
    return Case(Decoder(model), {"input_ids": _tokens(model, small)})


def _llama(small: bool) -> Case:
    kind = transformers.LlamaForCausalLM
    if small:
        model = random_model(kind, **_SMALL_TRANSFORMER, num_key_value_heads=2, vocab_size=99)
    else:
        model = random_model(
            kind,
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=30,
            num_attention_heads=9,
            num_key_value_heads=3,
            vocab_size=49152,
            tie_word_embeddings=True,
        )
    return Case(Decoder(model), {"input_ids": _tokens(model, small)})


_BUILDERS: dict[str, Callable[[bool], Case]] = {
    "resnet50": _resnet50,
    "vit": _vit,
    "minilm": _minilm,
    "distilgpt2": _distilgpt2,
    "mobilenetv2": _mobilenetv2,
    "llama": _llama,
}
NAMES = tuple(_BUILDERS)


def build(name: str, small: bool = False) -> Case:
    """The same weights and inputs every time. Small models need no download."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return _BUILDERS[name](small)
