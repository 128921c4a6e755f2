"""The benchmark models' architectures in plain PyTorch, since the check can download nothing."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


def convolution(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    plain = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(plain, nn.BatchNorm2d(outputs))


def classifier(features: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, 1000)]


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Any:
        return self.body(x) + self.shortcut(x)


def resnet50(small: bool) -> nn.Module:
    stages = [(8, 1), (16, 1)] if small else [(64, 3), (128, 4), (256, 6), (512, 3)]
    channels = stages[0][0]
    layers = [convolution(3, channels, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stage, (width, blocks) in enumerate(stages):
        for block in range(blocks):
            stride = 2 if stage > 0 and block == 0 else 1
            body = [convolution(channels, width, 1), nn.ReLU()]
            body += [convolution(width, width, 3, stride), nn.ReLU()]
            body += [convolution(width, 4 * width, 1)]
            shortcut = convolution(channels, 4 * width, 1, stride) if block == 0 else None
            layers += [Residual(nn.Sequential(*body), shortcut), nn.ReLU()]
            channels = 4 * width
    return nn.Sequential(*layers, *classifier(channels))


def mobilenetv2(small: bool) -> nn.Module:
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    channels = 32
    layers = [convolution(3, channels, 3, 2), nn.ReLU6()]
    for stage, (outputs, blocks, stride) in enumerate(stages[:2] if small else stages):
        for block in range(blocks):
            wide = 6 * channels if stage > 0 else channels
            body = [convolution(channels, wide, 1), nn.ReLU6()] if stage > 0 else []
            body += [convolution(wide, wide, 3, stride if block == 0 else 1, wide), nn.ReLU6()]
            whole = nn.Sequential(*body, convolution(wide, outputs, 1))
            layers.append(Residual(whole) if block > 0 else whole)
            channels = outputs
    return nn.Sequential(*layers, convolution(channels, 1280, 1), nn.ReLU6(), *classifier(1280))


def split_heads(x: Tensor, features: int) -> Any:
    return x.unflatten(-1, (-1, features)).transpose(1, 2)


class Block(nn.Module):
    """A transformer's layer. BERT's has its norms after the sums, and GPT-2's is causal."""

    def __init__(self, width: int, heads: int, kind: str) -> None:
        super().__init__()
        self.head_features, self.kind = width // heads, kind
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width)
        gelu = nn.GELU("tanh" if kind == "gpt2" else "none")
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), gelu, nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def attend(self, x: Tensor, mask: Tensor | None) -> Any:
        q, k, v = (split_heads(layer(x), self.head_features) for layer in self.projections)
        heads = functional.scaled_dot_product_attention(q, k, v, mask, 0, self.kind == "gpt2")
        return self.out(heads.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Any:
        if self.kind == "bert":
            x = self.first_norm(x + self.attend(x, mask))
            return self.second_norm(x + self.mlp(x))
        x = x + self.attend(self.first_norm(x), mask)
        return x + self.mlp(self.second_norm(x))


class Vit(nn.Module):
    def __init__(self, small: bool) -> None:
        super().__init__()
        width, heads, layers, patches = (32, 2, 1, 4) if small else (768, 12, 12, 196)
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.token = nn.Parameter(torch.empty(1, 1, width))
        self.places = nn.Parameter(torch.empty(1, patches + 1, width))
        self.blocks = nn.Sequential(*(Block(width, heads, "vit") for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 1000)

    def forward(self, pixels: Tensor) -> Any:
        x = self.patches(pixels).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.places
        return self.head(self.norm(self.blocks(x))[:, 0])


class TextModel(nn.Module):
    """BERT, in which token 0 is padding, or GPT-2."""

    def __init__(self, kind: str, width: int, layers: int, vocabulary: int, small: bool) -> None:
        super().__init__()
        heads, self.kind = 12, kind
        if small:
            width, heads, layers, vocabulary = 32, 2, 1, 1000
        self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(512, width)
        self.blocks = nn.ModuleList(Block(width, heads, kind) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Any:
        x = self.words(ids) + self.places(torch.arange(ids.shape[1], device=ids.device))
        mask = (ids != 0)[:, None, None] if self.kind == "bert" else None
        x = self.norm(x) if self.kind == "bert" else x
        for block in self.blocks:
            x = block(x, mask)
        return x if self.kind == "bert" else functional.linear(self.norm(x), self.words.weight)


class LlamaBlock(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self, width: int, hidden: int, shared_heads: int, length: int) -> None:
        super().__init__()
        linear = functools.partial(nn.Linear, bias=False)
        self.query, self.out = linear(width, width), linear(width, width)
        self.key, self.value = linear(width, 64 * shared_heads), linear(width, 64 * shared_heads)
        self.gate, self.up = linear(width, hidden), linear(width, hidden)
        self.down = linear(hidden, width)
        self.first_norm, self.second_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.empty(1, shared_heads, length, 64))

    def forward(self, x: Tensor, places: Tensor, cos: Tensor, sin: Tensor, mask: Tensor) -> Any:
        def rotated(heads: Tensor) -> Tensor:
            return heads * cos + torch.cat([-heads[..., 32:], heads[..., :32]], -1) * sin

        normed = self.first_norm(x)
        q, k, v = (split_heads(layer(normed), 64) for layer in (self.query, self.key, self.value))
        self.keys.index_copy_(2, places, rotated(k))
        self.values.index_copy_(2, places, v)
        heads = functional.scaled_dot_product_attention(
            rotated(q), self.keys, self.values, mask, enable_gqa=True
        )
        x = x + self.out(heads.transpose(1, 2).flatten(2))
        normed = self.second_norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    """It is told its tokens' places in the cache, so a call can be repeated."""

    def __init__(self, sizes: tuple[int, int, int, int, int], small: bool) -> None:
        super().__init__()
        width, hidden, shared_heads, layers, words = (128, 64, 1, 1, 1000) if small else sizes
        self.length = 32 if small else 1024
        self.words, self.norm = nn.Embedding(words, width), nn.RMSNorm(width, 1e-5)
        self.blocks = nn.ModuleList(
            LlamaBlock(width, hidden, shared_heads, self.length) for _ in range(layers)
        )

    def forward(self, ids: Tensor, places: Tensor) -> Tensor:
        x = self.words(ids)
        rates = 500000.0 ** (torch.arange(32, device=ids.device) / -32)
        angles = (places[:, None] * rates).repeat(1, 2)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        mask = torch.arange(self.length, device=ids.device) <= places[:, None]
        for block in self.blocks:
            x = block(x, places, cos, sin, mask)
        return functional.linear(self.norm(x[:, -1]), self.words.weight)


_MAKERS: dict[str, Callable[[bool], nn.Module]] = {
    "resnet50": resnet50,
    "mobilenetv2": mobilenetv2,
    "vit": Vit,
    "bert": functools.partial(TextModel, "bert", 768, 12, 30522),
    "minilm": functools.partial(TextModel, "bert", 384, 6, 30522),
    "distilgpt2": functools.partial(TextModel, "gpt2", 768, 6, 50257),
    "llama-135m": functools.partial(Llama, (576, 1536, 3, 30, 49152)),
    "llama-1b": functools.partial(Llama, (2048, 8192, 8, 16, 128256)),
}


def build(name: str, dtype: torch.dtype, small: bool, device: str = "cpu") -> nn.Module:
    """The same weights every time, under which activations stay near 1.

    Drawing a billion numbers would take seconds, so each weight repeats a stretch of one pool.
    """
    with torch.device("meta"):
        model = _MAKERS[name](small).to(dtype).eval().requires_grad_(False)
    model.to_empty(device=device)
    pool = torch.randn(1 << 20, generator=torch.Generator().manual_seed(0)).to(device)
    for index, (key, tensor) in enumerate(model.state_dict().items()):
        if key.endswith((".keys", ".values", "num_batches_tracked")):
            tensor.zero_()
            continue
        stretch = pool[index : index + 1_000_003]
        if tensor.dim() > 1:
            stretch = stretch * (tensor.numel() / tensor.shape[0]) ** -0.5
        else:
            stretch = stretch * 0.1 + float(key.endswith(("weight", "running_var")))
        for part in tensor.view(-1).split(len(stretch)):
            part.copy_(stretch[: len(part)])
    return model


class Inputs(NamedTuple):
    by_run: dict[str, tuple[Tensor, ...]]
    """In the order in which they run. The first is small, and is the one for `compare`."""
    example: tuple[Tensor, ...]
    dynamic_shapes: Any


def inputs_of(name: str, dtype: torch.dtype, small: bool) -> Inputs:
    generator = torch.Generator().manual_seed(1)
    varying = torch.export.Dim.DYNAMIC
    if name.startswith("llama"):
        count = 16 if small else 512 if name == "llama-1b" else 128
        ids, places = torch.randint(1000, (1, count), generator=generator), torch.arange(count)
        runs = {"prefill": (ids, places), "decoding": (ids[:, :1].clone(), places[-1:] + 1)}
        return Inputs(dict(runs), runs["prefill"], ({1: varying}, {0: varying}))
    batch = 2 if small else 32
    if name in ("bert", "minilm", "distilgpt2"):
        many = torch.randint(1, 1000, (batch, 16 if small else 128), generator=generator)
        many[:, many.shape[1] * 7 // 8 :] = 0
    else:
        side = 32 if small else 224
        many = torch.randn(batch, 3, side, side, generator=generator).to(dtype)
    batches = {"batch 1": (many[:1].clone(),), f"batch {batch}": (many,)}
    return Inputs(dict(batches), (many,), ({0: varying},))
