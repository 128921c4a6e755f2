"""Eager PyTorch code on opmux's kernels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from opmux._errors import UnsupportedError
from opmux._runtime import Runtime
from opmux.torch import _bridge
from opmux.torch._decompose import decompositions, is_view_in_place
from opmux.torch._limits import require_float32_default
from opmux.torch._random import Seeds, draws_numbers


class Mode(TorchDispatchMode):
    """Within `with Mode(rt):`, PyTorch's ops run on the runtime.

    An op that opmux lacks is decomposed into ones that it has. Where that fails, the op raises
    UnsupportedError or, with `fallback=True`, goes to PyTorch and is counted in `fallbacks`.
    """

    def __init__(self, runtime: Runtime | None = None, fallback: bool = False) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.runtime = Runtime() if runtime is None else runtime
        self.fallbacks: Counter[str] = Counter()
        self._may_fall_back = fallback
        self._names = {op["name"] for op in self.runtime.ops()}
        self._decomposing: list[OpOverload] = []
        self._seeds = Seeds(self.runtime)

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        # These compute nothing.
        if func.namespace == "profiler" or func.name().startswith("aten::set_"):
            return func(*args, **kwargs)
        try:
            return self._run(func, args, kwargs)
        except UnsupportedError as error:
            # The caller's op falls back whole: PyTorch may not run the parts of its decomposition.
            if self._decomposing:
                raise
            if not self._may_fall_back:
                raise UnsupportedError(
                    f"{error}; with fallback=True, PyTorch would run it"
                ) from None
        self.fallbacks[func.name()] += 1
        return func(*args, **kwargs)

    def _run(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        require_float32_default()
        # opmux would change its own handle of the tensor, and not PyTorch's.
        if op.name() in self._names and not is_view_in_place(op):
            if draws_numbers(op, args, kwargs):
                self._seeds.apply_next()
            return _bridge.run(self.runtime, op, args, kwargs)
        lacking = UnsupportedError(f"opmux lacks {op.name()}")
        # Some decompositions lead back to the op that they came from.
        if self._decomposing.count(op) > 1:
            raise lacking
        self._decomposing.append(op)
        try:
            for decompose in decompositions(op):
                try:
                    with self:
                        result = decompose(*args, **kwargs)
                except UnsupportedError as error:
                    lacking = UnsupportedError(f"{op.name()} needs another op: {error}")
                    # It may have written to an argument already.
                    if op._schema.is_mutable:
                        break
                    continue
                if result is not NotImplemented:
                    return result
        finally:
            self._decomposing.pop()
        raise lacking
