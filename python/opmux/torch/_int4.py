"""Stores the weights that torchao has quantised to four bits in four bits, not in a byte each."""

from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram

from opmux.torch._memory import storage_of, storages_of
from opmux.torch._saved_weights import written_weights

aten = torch.ops.aten

_LOWEST, _HIGHEST = -8, 7


def _declares_four_bits(user: fx.Node, weight: fx.Node) -> bool:
    schema = getattr(user.target, "_schema", None)
    if schema is None or "::dequantize_" not in schema.name or user.args[0] is not weight:
        return False
    given: Any = dict(zip((x.name for x in schema.arguments), user.args, strict=False))
    low, high = ((given | user.kwargs).get(name) for name in ("quant_min", "quant_max"))
    return isinstance(low, int) and isinstance(high, int) and low >= _LOWEST and high <= _HIGHEST


def _can_pack(node: fx.Node, weight: object) -> bool:
    return (
        isinstance(weight, torch.Tensor)
        and weight.dtype == torch.int8
        and weight.dim() == 2
        and weight.numel() > 0
        and weight.shape[1] % 2 == 0
        and bool(node.users)
        and all(_declares_four_bits(user, node) for user in node.users)
        and _LOWEST <= int(weight.min()) <= int(weight.max()) <= _HIGHEST
    )


def _packed(weight: torch.Tensor) -> torch.Tensor:
    """Element k of a row, plus 8, goes to byte k // 2, and to its low half if k is even."""
    halves = (weight.detach() - _LOWEST).to(torch.uint8)
    return (halves[:, 0::2] | halves[:, 1::2] << 4).contiguous()


def _unpack_in_graph(node: fx.Node, packed: torch.Tensor, fake_mode: FakeTensorMode) -> None:
    """With plain ops, so that PyTorch can run the file too. The planner knows these very ones."""
    users = list(node.users)
    shape = list(node.meta["val"].shape)
    first = min(users)

    def call(op: Any, *args: Any, **kwargs: Any) -> fx.Node:
        added = node.graph.call_function(op, args, kwargs)
        added.meta = {key: first.meta[key] for key in ("nn_module_stack",) if key in first.meta}
        added.meta["val"] = op(*fx.map_arg(args, lambda used: used.meta["val"]), **kwargs)
        return added

    with fake_mode, node.graph.inserting_before(first):
        node.meta["val"] = torch.empty(tuple(packed.shape), dtype=torch.uint8, device=packed.device)
        column = call(aten.unsqueeze.default, node, -1)
        low = call(aten.bitwise_and.Scalar, column, 15)
        high = call(aten.bitwise_right_shift.Tensor_Scalar, column, 4)
        rows = call(aten.reshape.default, call(aten.cat.default, [low, high], -1), shape)
        signed = call(aten._to_copy.default, rows, dtype=torch.int8)
        values = call(aten.sub.Tensor, signed, -_LOWEST)
    for user in users:
        user.replace_input_with(node, values)


def pack_int4_weights(program: ExportedProgram, fake_mode: FakeTensorMode) -> None:
    written = storages_of(list(written_weights(program)))
    # Tied weights stay one.
    done: dict[tuple[Any, ...], torch.Tensor] = {}
    inputs = program.graph.find_nodes(op="placeholder")
    for spec, node in zip(program.graph_signature.input_specs, inputs, strict=True):
        table: Any = program.state_dict if spec.target in program.state_dict else program.constants
        weight = table.get(spec.target)
        if not _can_pack(node, weight) or storage_of(weight) in written:
            continue
        key = (weight.data_ptr(), weight.shape, weight.stride())
        if key not in done:
            done[key] = _packed(weight)
        is_parameter = isinstance(weight, torch.nn.Parameter)
        table[spec.target] = torch.nn.Parameter(done[key], False) if is_parameter else done[key]
        _unpack_in_graph(node, done[key], fake_mode)
    program.graph_module.recompile()
