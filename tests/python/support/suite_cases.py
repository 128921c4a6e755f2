"""Turns the conformance suite's cases into calls of PyTorch's ops."""

import torch
from differential import Call, aten_op
from torch.utils._pytree import tree_map_only

import opmux


def torch_call(name, args, kwargs):
    op = aten_op(name)

    def convert(argument, value):
        if isinstance(value, str) and argument.endswith(("dtype", "memory_format", "layout")):
            return getattr(torch, value)
        if isinstance(value, list) and argument == "output_mask":
            return [bool(item) for item in value]
        if argument == "device" and value is not None:
            return torch.device(value)
        return tree_map_only(opmux.Tensor, lambda tensor: torch.from_dlpack(tensor), value)

    names = [argument.name for argument in op._schema.arguments]
    return Call(
        op,
        tuple(convert(key, value) for key, value in zip(names, args, strict=False)),
        {key: convert(key, value) for key, value in kwargs.items()},
    ).on_copies()


def kills_pytorch(call):
    """It dies of SIGFPE when it truncates the lowest int32 or int64 divided by -1."""
    if call.op != torch.ops.aten.div.Tensor_mode or call["rounding_mode"] != "trunc":
        return False
    dtype = call["self"].dtype
    return dtype in (torch.int32, torch.int64) and torch.iinfo(dtype).min in call["self"]
