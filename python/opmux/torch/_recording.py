"""Corrects how PyTorch's tracer records a few methods of tensors, during an export."""

import sys
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from opmux._errors import UnsupportedError
from opmux.torch._memory import storage_of

aten = torch.ops.aten

_SET_DATA: Any = torch.Tensor.data.__set__  # type: ignore[attr-defined]
# These return their argument itself if its strides and dtype suit them.
MAY_RETURN_SELF = (aten.contiguous, aten.to)
_READS_STRIDES = ("stride", "is_contiguous", "dim_order")


def _is_called_by_model() -> bool:
    """PyTorch reads strides too while it traces, as when it logs a graph."""
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    caller = next(frame for frame in callers if frame.f_code.co_name != "__torch_function__")
    return caller.f_globals.get("__name__", "").partition(".")[0] not in (
        "torch",
        "torchao",
        "opmux",
    )


class Recording(TorchFunctionMode):
    """Enter it around an export, and give the graph to `drop_aliases` afterwards."""

    def __init__(self) -> None:
        super().__init__()
        self._overwritten: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)  # type: ignore[no-untyped-call]
        # Storages may overlap, and then the earliest copy has the original bytes.
        for storage, original in reversed(self._overwritten.values()):
            storage.copy_(original)

    def __torch_function__(
        self,
        func: Any,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or get_proxy_mode() is None:
            return func(*args, **kwargs)
        if not args or not isinstance(args[0], torch.Tensor):
            return func(*args, **kwargs)
        tensor, name = args[0], func.__name__.partition(".")[0]
        if func == _SET_DATA and storage_of(tensor) != storage_of(args[1]):
            raise UnsupportedError(
                "the model assigns to a tensor's .data, which PyTorch does not record: "
                "assign the tensor itself, or write to it with copy_()"
            )
        if name in _READS_STRIDES and tensor.layout == torch.strided and _is_called_by_model():
            # The model may branch on the answer, and the graph holds only the branch that it took.
            if is_fake(tensor):
                aten._assert_tensor_metadata.default(tensor, None, tensor.stride())
        elif name.endswith("_"):
            if not name.endswith("__"):
                self._keep_original(tensor)
        elif name == "contiguous" or kwargs.get("memory_format") is not None:
            # Were the result the argument itself, the tracer would take the two for one from here
            # on, though an input with other strides makes them two.
            args = (aten.alias.default(tensor), *args[1:])
            if func is torch.Tensor.contiguous:  # which calls no op for a contiguous tensor
                func = aten.contiguous.default
        return func(*args, **kwargs)

    def _keep_original(self, tensor: torch.Tensor) -> None:
        """Tracing really runs `count += 1` on a tensor that is neither a weight nor an input."""
        if not is_fake(tensor) and torch._C._has_storage(tensor):
            with _disable_current_modes():
                storage = tensor.untyped_storage()
                if storage._cdata not in self._overwritten:
                    self._overwritten[storage._cdata] = storage, storage.clone()


def drop_aliases(module: fx.GraphModule) -> None:
    """Removes the nodes that `Recording` needed only while the graph was traced."""
    for part in module.modules():
        if not isinstance(part, fx.GraphModule):
            continue
        for alias in part.graph.find_nodes(op="call_function", target=aten.alias.default):
            packets = (getattr(user.target, "overloadpacket", None) for user in alias.users)
            if all(
                packet in (*MAY_RETURN_SELF, aten._assert_tensor_metadata) for packet in packets
            ):
                alias.replace_all_uses_with(alias.args[0])
                part.graph.erase_node(alias)
