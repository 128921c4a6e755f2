"""The backend of `torch.compile(model, backend="opmux")`."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import fx
from torch.utils.dlpack import from_dlpack

from opmux import _core
from opmux._errors import Error, UnsupportedError, UsageError
from opmux._program import Program
from opmux._runtime import Runtime
from opmux.torch._capture import Capture
from opmux.torch._devices import on_current_streams
from opmux.torch._dynamo_graph import addressed_inputs, device_of, example_of
from opmux.torch._memory import fills_storage, overlap
from opmux.torch._mode import Mode
from opmux.torch._random import follow_generator
from opmux.torch._subclasses import PlainInputs
from opmux.torch._tensors import as_stored, resizable
from opmux.torch._weights import Watch

# A program, and which of the graph's inputs it takes.
_Loaded = tuple[Program, list[int]]

# PyTorch cannot resize memory that opmux owns. A result up to this size is worth a copy for that.
_COPIED_BYTES = 1 << 20


class _NoGradient(torch.autograd.Function):
    """Makes a backward pass that reaches `result` fail, where it would have stopped unnoticed."""

    @staticmethod
    def forward(ctx: Any, result: torch.Tensor, *sources: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> NoReturn:
        raise UnsupportedError(
            'torch.compile(backend="opmux") is for inference, and computes no gradients: '
            "train the model without it, or under opmux.torch.Mode"
        )


@dataclass
class _Owner:
    """One module's weights. PyTorch uses the same graph for every module of the same shape."""

    watch: Watch
    alive: list[weakref.ref[torch.Tensor]]
    constants: dict[int, int] = field(default_factory=dict)
    loaded: _Loaded | None = None


def _has_history(node: object) -> bool:
    return getattr(example_of(node), "grad_fn", None) is not None


def _run_op_by_op(graph: fx.GraphModule, runtime: Runtime, *inputs: Any) -> list[Any]:
    with Mode(runtime):
        return list(graph(*inputs))


def _sees_all_memory(inputs: Sequence[Any], addressed: Sequence[int]) -> bool:
    """A program is given a tensor, and not the rest of its storage."""
    return all(fills_storage(inputs[at]) for at in addressed)


class _CompiledGraph:
    def __init__(self, graph: fx.GraphModule, runtime: Runtime, device: torch.device) -> None:
        self._runtime = runtime
        self._graph = graph
        self._capture = Capture(graph, runtime, device)
        self._addressed = addressed_inputs(graph)
        reason = getattr(graph, "compile_subgraph_reason", None)
        self._ends_in_break = reason is not None and reason.graph_break
        outputs: Any = graph.graph.output_node().args[0]
        inputs = graph.graph.find_nodes(op="placeholder")
        self._tracked_outputs = [at for at, node in enumerate(outputs) if _has_history(node)]
        self._tracked_inputs = [at for at in self._capture.mutated if _has_history(inputs[at])]
        self._owners: dict[tuple[int, ...], _Owner] = {}
        self._owners_seen = 0
        self._without_constants: _Loaded | None = None
        # A forked child gets a lock of its own, since another thread may have held the parent's.
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self, *inputs: Any) -> list[Any]:
        # A program takes its inputs for separate, and may work on copies of them.
        if overlap(inputs, self._capture.mutated) or not _sees_all_memory(inputs, self._addressed):
            return _run_op_by_op(self._graph, self._runtime, *inputs)
        with on_current_streams(self._runtime, [self._capture.device]):
            return self._run(inputs)

    def _run(self, inputs: Sequence[Any]) -> list[Any]:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            program, passed = self._program_for([inputs[at] for at in self._capture.weights])
        if self._capture.is_random:
            follow_generator(self._runtime)
        results = program(*(_lend(inputs[at]) for at in passed))
        # Autograd must learn that tensors which it has saved were overwritten.
        written = (inputs[at] for at in self._capture.mutated)
        torch.autograd.graph.increment_version([x for x in written if not x.is_inference()])
        outputs = self._capture.outputs.assemble(inputs, [self._take(x) for x in results])
        if (
            self._tracked_outputs or self._tracked_inputs
        ) and not torch.is_inference_mode_enabled():
            self._refuse_gradients(inputs, outputs)
        return outputs

    def _take(self, result: Any) -> Any:
        if not isinstance(result, _core.Tensor):
            return result
        shared = from_dlpack(result)
        is_copied = self._ends_in_break or shared.nbytes <= _COPIED_BYTES
        return resizable(shared) if is_copied else shared

    def _refuse_gradients(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        sources = [x for x in inputs if isinstance(x, torch.Tensor) and x.requires_grad]
        with torch.enable_grad():
            for at in self._tracked_inputs:
                _NoGradient.apply(inputs[at], *(x for x in sources if x is not inputs[at]))
            for at in self._tracked_outputs:
                if not outputs[at].requires_grad:  # as a view of an input does already
                    _NoGradient.apply(outputs[at], *sources)

    def _program_for(self, weights: Sequence[torch.Tensor]) -> _Loaded:
        owner = self._owner_of(weights)
        constants = owner.watch.settled(weights)
        if not constants:
            self._without_constants = self._without_constants or self._capture.load({})
            return self._without_constants
        if owner.loaded is None or constants != owner.constants:
            # The old program's memory is then free before the next is made.
            owner.loaded, owner.constants = None, {}
            positions = self._capture.weights
            owner.loaded = self._capture.load({positions[i]: _lend(weights[i]) for i in constants})
            owner.constants = constants
        return owner.loaded

    def _owner_of(self, weights: Sequence[torch.Tensor]) -> _Owner:
        key, owners = tuple(map(id, weights)), self._owners
        if key not in owners:
            # The caller may keep making new parameters, so each set that is gone doubles the wait.
            gone = self._owners_seen - len(owners)
            wait = 2 ** min(gone, 30) if self._owners_seen else 0
            watch = Watch(weights, self._runtime.threads, wait)
            alive = [weakref.ref(weight, lambda _: owners.pop(key, None)) for weight in weights]
            owners[key] = _Owner(watch, alive)
            self._owners_seen += 1
        return owners[key]


def _lend(value: Any) -> Any:
    return as_stored(value) if isinstance(value, torch.Tensor) else value


@functools.cache
def _default_runtime() -> Runtime:
    return Runtime()


def _compiled(
    graph: fx.GraphModule, examples: Sequence[object], runtime: Runtime
) -> Callable[..., list[Any]]:
    device = device_of(graph)
    if device is None or not _sees_all_memory(examples, addressed_inputs(graph)):
        return functools.partial(_run_op_by_op, graph, runtime)
    return _CompiledGraph(graph, runtime, device)


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[object],
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Callable[..., list[Any]]:
    """`options={"runtime": rt}` chooses the runtime. There are no modes: all run alike."""
    try:
        runtime = (options or {}).get("runtime") or _default_runtime()
        if not isinstance(runtime, Runtime) or set(options or ()) - {"runtime"}:
            raise UsageError(f'the only option is "runtime", an opmux.Runtime; got {options}')
        plain = PlainInputs(graph)
        if plain.graph is graph:
            return _compiled(graph, example_inputs, runtime)
        run = _compiled(plain.graph, plain.of(example_inputs), runtime)
        return lambda *inputs: run(*plain.of(inputs))
    except Error as error:
        failure = error

    # Raised from here, it would reach the caller wrapped in an exception of PyTorch's.
    def fail(*inputs: object) -> NoReturn:
        raise failure

    return fail
