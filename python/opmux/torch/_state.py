"""Exports a model together with the state that it keeps in its attributes.

torch.export records one call, and mostly forgets what the call assigns: `self.cache = y`. Here such
a tensor becomes a buffer that the graph updates, and other state that a later call would notice is
refused. A model that changes no attribute is traced only once.
"""

import contextlib
import functools
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, NoReturn
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn.modules.module import _global_buffer_registration_hooks
from torch.utils import _pytree as pytree

from opmux._errors import UnsupportedError, UsageError
from opmux.torch._attributes import Path, Snapshot, assign, is_registered, name_of
from opmux.torch._memory import storage_of, storages_of
from opmux.torch._repeat import Repetition, repeat
from opmux.torch._saved_weights import written_weights
from opmux.torch._tensors import copy_of

# Exports the model, strictly or not.
Trace = Callable[[bool], ExportedProgram]
# Stands in for a call of the model. It is given that call, and its args and kwargs.
_Wrapper = Callable[[Callable[..., Any], Any, Any], Any]

_SIDE_EFFECTS = "While compiling, we found certain side effects"


class _Finished(BaseException):
    """Ends a trace whose graph is not needed."""

    def __init__(self, repetition: Repetition) -> None:
        self.repetition = repetition


def _refuse(paths: Collection[Path], why: str) -> NoReturn:
    names = ", ".join(f"self.{name_of(path)}" for path in list(paths)[:8])
    raise UnsupportedError(
        f"the model's forward assigns {names}{', ...' * (len(paths) > 8)}, {why}. A program keeps "
        "state only in tensors that exist before the first call, each with its own memory and a "
        "fixed shape and dtype; or pass the state in and out"
    )


@contextlib.contextmanager
def _wrapped(model: torch.nn.Module, wrapper: _Wrapper) -> Iterator[None]:
    """Has an export call the model through `wrapper`, and leaves the model as it was."""
    real = Snapshot(model)

    def call(*args: Any, **kwargs: Any) -> Any:
        traced = Snapshot(model)
        # PyTorch has replaced the weights, but not where a plain attribute refers to one.
        fakes = {
            id(x): traced.values[path] for path, x in real.tensors.items() if is_registered(path)
        }
        assign(model, {path: fakes.get(id(x), x) for path, x in traced.tensors.items()})
        model._compiled_call_impl = None
        try:
            # PyTorch's own hook copies the root's assigned buffers, which goes wrong for a swap.
            with mock.patch.dict(_global_buffer_registration_hooks, clear=True):
                return wrapper(model._call_impl, args, kwargs)
        finally:
            traced.restore()

    model._compiled_call_impl = call
    try:
        yield
    finally:
        real.restore()


def _alias_groups(snapshot: Snapshot) -> list[set[Path]]:
    groups = defaultdict(set)
    for path, tensor in snapshot.tensors.items():
        groups[storage_of(tensor)].add(path)
    return [group for group in groups.values() if len(group) > 1]


def _fits(new: object, old: object) -> bool:
    if not isinstance(new, torch.Tensor) or not isinstance(old, torch.Tensor):
        return False
    return new.dtype == old.dtype and statically_known_true(sym_eq(new.shape, old.shape))


class _Changes:
    """What one call does to the model's attributes."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self.assigned: list[Path] = []
        # Those that had a tensor, and were given one that can be copied into it.
        self.fitting: list[Path] = []
        # Groups that share memory, before the call or after it.
        self.alias_groups: list[set[Path]] = []

    def observe(self, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        before = Snapshot(self._model)
        outputs = call(*args, **kwargs)
        after = Snapshot(self._model)
        self.assigned = after.changes_since(before)
        self.fitting = [
            x for x in self.assigned if _fits(after.values.get(x), before.values.get(x))
        ]
        self.alias_groups = _alias_groups(before) + _alias_groups(after)
        return outputs


def _repetition(model: torch.nn.Module, trace: Trace, state: Collection[Path]) -> Repetition:
    def twice(call: Callable[..., Any], args: Any, kwargs: Any) -> NoReturn:
        raise _Finished(repeat(model, state, call, args, kwargs))

    try:
        with _wrapped(model, twice):
            trace(False)
    except _Finished as finished:
        return finished.repetition
    raise AssertionError("the export did not call the model")


def _copy_back(
    model: torch.nn.Module,
    paths: Collection[Path],
    call: Callable[..., Any],
    args: Any,
    kwargs: Any,
) -> Any:
    before = Snapshot(model).tensors
    outputs = call(*args, **kwargs)
    after = Snapshot(model).tensors
    overwritten = storages_of([before[path] for path in paths])

    def copied_if_overwritten(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone() if storage_of(tensor) in overwritten else tensor

    outputs, values = pytree.tree_map_only(
        torch.Tensor, copied_if_overwritten, (outputs, [after[path] for path in paths])
    )
    with torch.no_grad():
        for path, value in zip(paths, values, strict=True):
            before[path].copy_(value)
    return outputs


def _register(model: torch.nn.Module, paths: Collection[Path]) -> None:
    """Makes a buffer of each tensor in `paths` that is a plain attribute."""
    tensors = Snapshot(model).tensors
    registered = {id(tensor) for path, tensor in tensors.items() if is_registered(path)}
    for path in paths:
        if id(tensors[path]) not in registered:
            registered.add(id(tensors[path]))
            name = name_of(path).replace(".", "_")
            while hasattr(model, name):
                name += "_"
            model.register_buffer(name, tensors[path], persistent=False)


def _with_state(
    model: torch.nn.Module, trace: Trace, carried: Collection[Path], written: Collection[Path]
) -> ExportedProgram:
    original = Snapshot(model)
    try:
        # Several may start as one tensor, and each is about to be written to.
        assign(model, {path: copy_of(original.tensors[path]) for path in carried})
        _register(model, [*carried, *written])
        with _wrapped(model, functools.partial(_copy_back, model, carried)):
            return trace(False)
    finally:
        original.restore()


def _export_plainly(model: torch.nn.Module, trace: Trace) -> tuple[ExportedProgram, bool]:
    """Exports without `strict`. Also returns whether the model assigns any state."""
    changes = _Changes(model)
    with _wrapped(model, changes.observe):
        program = trace(False)
    storages, tensors = storages_of(list(written_weights(program))), Snapshot(model).tensors
    written = [path for path, tensor in tensors.items() if storage_of(tensor) in storages]
    carried: list[Path] = []
    if changes.assigned:
        repetition = _repetition(model, trace, dict.fromkeys([*changes.fitting, *written]))
        if not repetition.same:
            odd = [path for path in changes.assigned if path not in changes.fitting]
            _refuse(odd or changes.assigned, "so that its next call would differ")
        carried = [path for path in changes.fitting if path in repetition.read]
    for group in changes.alias_groups:
        if group.intersection(carried) and group.union(carried).intersection(written):
            _refuse(sorted(group, key=name_of), "which share memory that is also written in place")
    # The tracer takes a plain tensor for a constant, and may compute with its present value.
    weights = {id(tensor) for path, tensor in tensors.items() if is_registered(path)}
    if carried or any(id(tensors[path]) not in weights for path in written):
        program = _with_state(model, trace, carried, written)
    return program, bool(carried)


def _export_strictly(model: torch.nn.Module, trace: Trace) -> ExportedProgram:
    """A strict export drops assignments, and tells of them only by a warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _SIDE_EFFECTS)
        program = trace(True)
    assigns = False
    for warning in caught:
        text = str(warning.message)
        if text.startswith(_SIDE_EFFECTS) and "L['self']" in text:
            assigns = True
        else:
            warnings.warn_explicit(text, warning.category, warning.filename, warning.lineno)
    if not assigns:
        return program
    try:
        plain, has_state = _export_plainly(model, trace)
    except UsageError as error:
        raise UnsupportedError(
            "the model's forward assigns attributes, which a strict export drops, "
            f"and without strict, {error}"
        ) from error
    return plain if has_state else program


def export_with_state(model: torch.nn.Module, trace: Trace, strict: bool) -> ExportedProgram:
    return _export_strictly(model, trace) if strict else _export_plainly(model, trace)[0]
