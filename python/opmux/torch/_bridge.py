"""Runs one ATen call on opmux, taking and giving PyTorch's tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._pytree import tree_map, tree_map_only
from torch.utils.dlpack import from_dlpack

from opmux import _core
from opmux._errors import InvalidArgumentError, UnsupportedError, UsageError
from opmux._runtime import Runtime
from opmux.torch._devices import on_current_streams, with_index
from opmux.torch._limits import require_dense
from opmux.torch._tensors import resizable, view_on


def view_of(base: torch.Tensor, view: _core.Tensor) -> torch.Tensor:
    """PyTorch's tensor for a view that opmux made of `base`."""
    place = view.shape, view.strides, view._storage_offset
    dtype = getattr(torch, view.dtype)
    if dtype == base.dtype:
        return base.as_strided(*place)
    return view_on(base.untyped_storage(), dtype, *place)


def _resize(tensor: torch.Tensor, like: _core.Tensor) -> None:
    """Only PyTorch can grow its own storages."""
    tensor.resize_(like.shape).as_strided_(like.shape, like.strides)


class _Call:
    """The tensors of one call, on both sides."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._pairs: list[tuple[torch.Tensor, _core.Tensor]] = []

    def lend(self, value: object) -> object:
        if isinstance(value, (list, tuple)):
            return [self.lend(item) for item in value]
        if isinstance(value, torch.device):
            return with_index(value)
        if not isinstance(value, torch.Tensor):
            return value
        require_dense(value)
        if value.is_conj() or value.is_neg() or value._is_zerotensor():
            raise UnsupportedError("lazily conjugated, negated or zero tensors are not supported")
        place = value.shape, value.stride(), int(value.storage_offset())
        try:
            if value.is_cpu:
                lent = _core.from_storage(value.untyped_storage(), value.dtype, *place)
            else:
                lent = self._runtime.call("aten::alias", value)
        except UsageError as error:
            raise UnsupportedError(str(error)) from None
        self._pairs.append((value, lent))
        return lent

    def take(self, result: object, may_alias: bool) -> object:
        if isinstance(result, (list, tuple)):
            return type(result)(self.take(item, may_alias) for item in result)
        if not isinstance(result, _core.Tensor):
            return result
        for theirs, ours in self._pairs:
            if result._is(ours):
                return theirs
        for theirs, ours in self._pairs:
            # Tensors without elements may all have the address 0.
            if result._storage_address == ours._storage_address and (
                ours._storage_address or may_alias
            ):
                return view_of(theirs, result)
        return resizable(from_dlpack(result))


def _as_tuple(value: object) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (list, tuple)) else (value,)


def _devices_among(values: Sequence[object]) -> set[torch.device]:
    items = [item for value in values for item in _as_tuple(value)]
    named = {with_index(item) for item in items if isinstance(item, torch.device)}
    return named | {item.device for item in items if isinstance(item, torch.Tensor)}


def _fit_outs(
    runtime: Runtime, op: OpOverload, args: Sequence[object], kwargs: Mapping[str, object]
) -> None:
    """PyTorch resizes an `out` of another shape; opmux resizes only tensors of its own."""
    names = [argument.name for argument in op._schema.arguments if argument.is_out]
    outs = [out for name in names for out in _as_tuple(kwargs[name])]
    call = _Call(runtime)
    given = {name: call.lend(value) for name, value in kwargs.items() if name not in names}
    empty = {
        name: [
            runtime.call("aten::empty.memory_format", [0], dtype=out.dtype, device=out.device)
            for out in _as_tuple(kwargs[name])
        ]
        for name in names
    }
    trial = [tensor for name in names for tensor in empty[name]]
    runtime.call(op.name(), *map(call.lend, args), **given, out=trial)
    for out, result in zip(outs, trial, strict=True):
        if out.shape != result.shape:
            _resize(out, result)
        out.copy_(from_dlpack(result))


def _as_pytorch_lays_out(
    op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], results: Any
) -> Any:
    """A plugin's own op gives contiguous results, and later views count on its fake kernel's."""

    def on_meta(x: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="meta")

    def laid_out(result: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        if result.stride() == like.stride() or result.shape != like.shape:
            return result
        return torch.empty_like(like, dtype=result.dtype, device=result.device).copy_(result)

    meta_args, meta_kwargs = tree_map_only(torch.Tensor, on_meta, (args, kwargs))
    try:
        expected = op(*meta_args, **meta_kwargs)
    except RuntimeError:  # it has no fake kernel, so nothing is known of its layout
        return results
    return tree_map(laid_out, results, expected)


def run(runtime: Runtime, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call it with PyTorch's dispatch modes off."""
    with on_current_streams(runtime, _devices_among((*args, *kwargs.values()))):
        return _run(runtime, op, args, kwargs)


def _run(runtime: Runtime, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = op.name()
    if name == "aten::resize_":
        shaped = runtime.call("aten::empty.memory_format", args[1], dtype="bool", **kwargs)
        if args[0].shape != shaped.shape or kwargs.get("memory_format") is not None:
            _resize(args[0], shaped)
        return args[0]
    call = _Call(runtime)
    try:
        result = runtime.call(
            name, *map(call.lend, args), **{key: call.lend(value) for key, value in kwargs.items()}
        )
    except UsageError as error:
        # PyTorch has checked the arguments against the schema, so this is a dtype or device.
        raise UnsupportedError(str(error)) from None
    except InvalidArgumentError as error:
        if "cannot be resized" not in str(error):
            raise
        _fit_outs(runtime, op, args, kwargs)
        outs = tuple(kwargs[argument.name] for argument in op._schema.arguments if argument.is_out)
        result = outs if len(outs) > 1 else outs[0]
    returns = op._schema.returns
    if not returns:
        return None
    taken = call.take(result, returns[0].alias_info is not None)
    return taken if op.namespace == "aten" else _as_pytorch_lays_out(op, args, kwargs, taken)
