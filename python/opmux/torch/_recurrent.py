"""Keeps the length of a recurrent layer's input dynamic in an export."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

aten = torch.ops.aten

_LAYERS = aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input
_KEY = torch._C.DispatchKey.CompositeImplicitAutograd


def _results_of(usual: Callable[..., Any], x: torch.Tensor, hx: Any, *rest: Any) -> Any:
    *_, bidirectional, batch_first = rest
    length, batch = (x.shape[1], x.shape[0]) if batch_first else x.shape[:2]
    if not isinstance(length, torch.SymInt):
        return usual(x, hx, *rest)
    states = [hx] if isinstance(hx, torch.Tensor) else hx
    output = x.new_empty(length, batch, states[0].shape[2] * (2 if bidirectional else 1))
    last = (state.new_empty(state.shape) for state in states)
    return output.transpose(0, 1) if batch_first else output, *last


@contextlib.contextmanager
def any_length() -> Iterator[None]:
    """PyTorch finds a layer's shapes by running each step, which fixes how many there are. The
    graph holds the layer as one op, so the shapes are all that it needs."""
    usual = {op: op.py_kernels[_KEY] for op in _LAYERS}
    try:
        for op, kernel in usual.items():
            op.py_kernels[_KEY] = functools.partial(_results_of, kernel)
            op._dispatch_cache.clear()
        yield
    finally:
        for op, kernel in usual.items():
            op.py_kernels[_KEY] = kernel
            op._dispatch_cache.clear()
