"""Gathers the distinct calls of real architectures, as large cases for the conformance suite.

    ./dev run python scripts/gather_calls.py > tools/conformance/large/gathered_calls.txt

The models are built from transformers' configs on the meta device, so nothing is downloaded and no
arithmetic is done. tools/conformance/large/large_case.hpp describes the notation.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

PERIOD = 7
# A call below the first is like the suite's small cases, and one above the second would use up
# most of a job's budget. Both are in microseconds.
LEAST_COST = 300
MOST_COST = 90_000
MOST_CALLS_OF_AN_OP = 100

# The default configs are those of each family's best-known checkpoint.
TEXT = """albert bart bert bloom deberta-v2 distilbert electra falcon gemma2 gpt2 gpt_neo gpt_neox
    gptj llama mamba marian mistral mobilebert modernbert mpnet opt phi phi3 qwen3 squeezebert
    stablelm starcoder2 t5""".split()  # noqa: SIM905
IMAGES = """beit bit clip_vision_model convnext convnextv2 cvt dinov2 dpt efficientnet focalnet glpn
    levit mobilenet_v1 mobilenet_v2 mobilevit mobilevitv2 poolformer pvt regnet resnet segformer
    siglip_vision_model swin swinv2 vit yolos""".split()  # noqa: SIM905
OTHER_INPUTS: dict[str, tuple[int, ...]] = {
    "audio-spectrogram-transformer": (1024, 128),
    "hubert": (16000,),
    "timesformer": (8, 3, 224, 224),
    "videomae": (16, 3, 224, 224),
    "wav2vec2": (48000,),
    "whisper": (80, 3000),
}
# Decoders that are small enough for a phone: the hidden and intermediate sizes, and the heads.
SMALL_DECODERS = [
    ("llama", 576, 1536, 9, 3),
    ("qwen2", 896, 4864, 14, 2),
    ("llama", 960, 2560, 15, 5),
]

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Pair:
    """A number in the whole call, and in its tile."""

    whole: int
    tile: int

    def __str__(self) -> str:
        return str(self.whole) if self.whole == self.tile else f"{self.whole}/{self.tile}"


def repeating(count: int, factor: int = 1) -> Pair:
    return Pair(count * factor, min(count, PERIOD) * factor)


@dataclass
class Tiled:
    tensor: Tensor
    sizes: list[Pair]


def tiled(tensor: Tensor | None, whole_dims: Container[int] = ()) -> Tiled | None:
    """Every dim repeats but `whole_dims`, which may count from either end."""
    if tensor is None:
        return None
    sizes = [
        Pair(size, size)
        if dim in whole_dims or dim - tensor.ndim in whole_dims
        else repeating(size)
        for dim, size in enumerate(tensor.shape)
    ]
    return Tiled(tensor, sizes)


def tile_all(args: Arguments, whole_dims: Container[int] = ()) -> Arguments:
    tiles: Arguments = tree_map(
        lambda x: tiled(x, whole_dims) if isinstance(x, Tensor) else x, args
    )
    return tiles


# Each rule returns the arguments with their tiles, and the multiplications for one result element.
Rule = Callable[[Arguments], tuple[Arguments, int]]


def product(left: str, right: str, summed_dim: int) -> Rule:
    def rule(args: Arguments) -> tuple[Arguments, int]:
        operands = {left: tiled(args[left], [-1]), right: tiled(args[right], [summed_dim])}
        return tile_all(args) | operands, args[left].shape[-1]

    return rule


def convolution(args: Arguments) -> tuple[Arguments, int]:
    weight, groups = args["weight"], args.get("groups", 1)
    tiles: Arguments = tile_all(args, range(1, 5)) | {"groups": repeating(groups)}
    if args.get("transposed"):
        return tile_all(args, range(5)), weight[0].numel()
    if groups > 1:
        tiles["input"].sizes[1] = repeating(groups, weight.shape[1])
        for name in ("weight", "bias"):
            if tiles.get(name):
                tiles[name].sizes[0] = repeating(groups, weight.shape[0] // groups)
    return tiles, weight[0].numel()


def attention(args: Arguments) -> tuple[Arguments, int]:
    heads = [1] if args.get("enable_gqa") else []
    queries = [-2] if args.get("is_causal") else []
    keys = {name: tiled(args[name], [*heads, -2, -1]) for name in ("key", "value")}
    return tile_all(args, [*heads, *queries, -1]) | keys, 2 * args["key"].shape[-2]


def along_dim(args: Arguments) -> tuple[Arguments, int]:
    dims = args.get("dim", 0)
    return tile_all(args, dims if isinstance(dims, list) else [dims]), 1


def layer_norm(args: Arguments) -> tuple[Arguments, int]:
    return tile_all(args, range(-len(args["normalized_shape"]), 0)), 1


def each_plane(args: Arguments) -> tuple[Arguments, int]:
    return tile_all(args, range(2, 5)), math.prod(args.get("kernel_size", []))


def batch_norm(args: Arguments) -> tuple[Arguments, int]:
    return tile_all(args, range(2, 5)), 1


def broadcast(args: Arguments) -> tuple[Arguments, int]:
    return tile_all(args, [-1]), 1


RULES: dict[str, Rule] = {
    "mm": product("self", "mat2", 0),
    "addmm": product("mat1", "mat2", 0),
    "bmm": product("self", "mat2", 1),
    "linear": product("input", "weight", 1),
    "scaled_dot_product_attention": attention,
    "embedding": lambda args: (
        args | {name: tiled(args[name], [0]) for name in ("weight", "indices")},
        1,
    ),
    "native_group_norm": lambda args: (tile_all(args, range(5)), 1),
    "constant_pad_nd": lambda args: (tile_all(args, range(-len(args["pad"]) // 2, 0)), 1),
    **dict.fromkeys(["convolution", "conv1d", "conv2d"], convolution),
    **dict.fromkeys(["_softmax", "softmax.int", "mean.dim", "sum.dim_IntList", "cat"], along_dim),
    **dict.fromkeys(["native_layer_norm", "layer_norm"], layer_norm),
    **dict.fromkeys(["batch_norm", "_native_batch_norm_legit_no_training"], batch_norm),
    **dict.fromkeys(["max_pool2d", "max_pool2d_with_indices", "avg_pool2d"], each_plane),
    **dict.fromkeys(["_adaptive_avg_pool2d", "upsample_bilinear2d.vec"], each_plane),
    **dict.fromkeys(["add.Tensor", "mul.Tensor", "div.Tensor", "sub.Tensor"], broadcast),
}


class Gatherer(TorchDispatchMode):
    """Records each op, and then the ops that it is made of."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: dict[str, dict[str, int]] = defaultdict(dict)
        self.weights: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        named = dict(zip((one.name for one in func._schema.arguments), args, strict=False)) | kwargs
        name = func.name().removeprefix("aten::")
        if name in ("item", "_local_scalar_dense"):
            return False  # A meta tensor has no value, and either branch makes real calls.
        if name == "native_batch_norm" and not named["training"]:
            # An export has this op in its place.
            plain = {key: value for key, value in named.items() if key != "training"}
            self.record(torch.ops.aten._native_batch_norm_legit_no_training.default, plain)
        elif name in RULES:
            self.record(func, named)
        with self:
            result = func.decompose(*args, **kwargs)
        return func(*args, **kwargs) if result is NotImplemented else result

    def record(self, func: Any, args: Arguments) -> None:
        name = func.name().removeprefix("aten::")
        tensors = [x for x in tree_leaves(args) if isinstance(x, Tensor)]
        if not tensors[0].is_floating_point() or min(x.numel() for x in tensors) == 0:
            return
        if RULES[name] is broadcast and len({x.shape for x in tensors}) == 1:
            return
        tiles, multiplications = RULES[name](args)
        call = ", ".join(self.written_arguments(func, tiles))
        if call not in self.calls[name]:
            self.calls[name][call] = cost_of(func, tiles, multiplications)

    def written_arguments(self, func: Any, tiles: Arguments) -> Iterator[str]:
        by_position = True
        for argument in func._schema.arguments:
            by_position = by_position and argument.name in tiles and not argument.kwarg_only
            if argument.name in tiles:
                domain = ":[0.25, 3]" if argument.name == "running_var" else ""
                if argument.name == "indices":
                    domain = f":[0, {tiles['weight'].sizes[0].whole - 1}]"
                value = self.written(tiles[argument.name], domain)
                yield value if by_position else f"{argument.name}={value}"

    def written(self, value: Any, domain: str = "") -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.written, value))}]"
        if isinstance(value, torch.dtype):
            return "T"
        if not isinstance(value, Tiled):
            return json.dumps(value) if isinstance(value, bool | str) else str(value)
        tensor = value.tensor
        dtype = "T" if tensor.is_floating_point() else str(tensor.dtype).removeprefix("torch.")
        order = sorted(range(tensor.ndim), key=lambda dim: -tensor.stride()[dim])
        is_plain = tensor.is_contiguous() or 0 in tensor.stride() or order == sorted(order)
        layout = "" if is_plain else "@" + "".join(map(str, order))
        is_weight = tensor.ndim > 1 and tensor.untyped_storage()._cdata in self.weights
        return f"{'const ' * is_weight}{dtype}{self.written(value.sizes)}{domain}{layout}"


def cost_of(func: Any, tiles: Arguments, multiplications: int) -> int:
    """Microseconds, roughly. Running the tile on the meta device also shows that it is valid."""

    def counts(side: str) -> tuple[int, int]:
        def plain(value: Any) -> Any:
            if isinstance(value, Tiled):
                return value.tensor.new_empty([getattr(size, side) for size in value.sizes])
            return getattr(value, side) if isinstance(value, Pair) else value

        args = tree_map(plain, tiles)
        results = tree_leaves(func(**args))
        elements = sum(x.numel() for x in tree_leaves(args) + results if isinstance(x, Tensor))
        return elements, results[0].numel() * multiplications

    (elements, products), (tile_elements, tile_products) = counts("whole"), counts("tile")
    return (4 * elements + products // 4 + 80 * tile_elements + 4 * tile_products) // 1000


def runs() -> Iterator[tuple[Any, tuple[int, ...]]]:
    """Each config, with the shape of its input."""
    configs = [transformers.AutoConfig.for_model(name) for name in TEXT]
    configs += [
        transformers.AutoConfig.for_model(
            name,
            hidden_size=hidden,
            intermediate_size=intermediate,
            num_attention_heads=heads,
            num_key_value_heads=key_heads,
        )
        for name, hidden, intermediate, heads, key_heads in SMALL_DECODERS
    ]
    for turn, config in enumerate(configs):
        yield config, [(1, 128), (2, 77), (1, 19), (1, 384)][turn % 4]
        yield config, (1 + turn % 3, 1)
    for name in IMAGES:
        config = transformers.AutoConfig.for_model(name)
        size = getattr(config, "image_size", 224)
        yield config, (1, 3, *(size if isinstance(size, list | tuple) else (size, size)))
    for name, shape in OTHER_INPUTS.items():
        yield transformers.AutoConfig.for_model(name), (1, *shape)


def run(config: Any, shape: tuple[int, ...], gatherer: Gatherer) -> None:
    # Further layers of a text model would repeat the first one's calls.
    for depth in ("num_hidden_layers", "encoder_layers", "decoder_layers", "num_decoder_layers"):
        if config.model_type not in IMAGES and hasattr(config, depth):
            setattr(config, depth, 1)
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config).eval()  # type: ignore[no-untyped-call]
        is_text = model.main_input_name == "input_ids"
        inputs = {model.main_input_name: torch.zeros(shape, dtype=torch.int64 if is_text else None)}
        if config.is_encoder_decoder:
            inputs["decoder_input_ids"] = torch.zeros(shape[0], 5, dtype=torch.int64)
        gatherer.weights = {weight.untyped_storage()._cdata for weight in model.parameters()}
        with torch.inference_mode(), gatherer:
            model(**inputs)


def main() -> None:
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    gatherer = Gatherer()
    finished = set()
    for config, shape in runs():
        run(config, shape, gatherer)
        finished.add(config.model_type)
    print(
        f"# Written by scripts/gather_calls.py, from {len(finished)} architectures of transformers."
    )
    print("# Under each op: a call's cost in microseconds, and its arguments.")
    for name, calls in sorted(gatherer.calls.items()):
        kept = sorted(
            (cost, call) for call, cost in calls.items() if LEAST_COST <= cost <= MOST_COST
        )
        if kept:
            print(f"\naten::{name}")
        count = min(len(kept), MOST_CALLS_OF_AN_OP // (3 if RULES[name] is broadcast else 1))
        for i in range(count):
            print(*kept[i * len(kept) // count])


if __name__ == "__main__":
    main()
