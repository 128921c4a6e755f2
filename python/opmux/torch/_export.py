"""Writes a model as a `.pt2` file that opmux can run."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument
from torch.utils import _pytree as pytree

from opmux._errors import UnsupportedError, UsageError
from opmux._runtime import Runtime
from opmux.torch._lower import lower
from opmux.torch._save import check_writable, save


def _require_plain_weights(program: ExportedProgram) -> None:
    weights = {**program.state_dict, **program.constants}
    plain = (torch.Tensor, torch.nn.Parameter)
    if odd := [
        f"{name} ({type(w).__name__})" for name, w in weights.items() if type(w) not in plain
    ]:
        raise UnsupportedError(
            f"these weights would be pickled, which opmux refuses: {', '.join(odd)}; "
            "make them plain tensors"
        )


def _rename_outputs(program: ExportedProgram) -> None:
    outputs: Any = program.graph.output_node().args[0]
    for spec, output in zip(program.graph_signature.output_specs, outputs, strict=True):
        if isinstance(output, torch.fx.Node):
            spec.arg.name = output.name
        else:
            spec.arg = ConstantArgument("", output)


def _flatten_unnamed_outputs(program: ExportedProgram) -> None:
    """PyTorch saves only containers that it has a name for, and opmux's outputs are flat anyway."""
    call: Any = program.module_call_graph[0].signature
    try:
        pytree.treespec_dumps(call.out_spec)
    except NotImplementedError:
        call.out_spec = pytree.tree_structure((0,) * call.out_spec.num_leaves)


def export(
    model: torch.nn.Module,
    args: tuple[Any, ...] | torch.Tensor,
    path: str | os.PathLike[str],
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    strict: bool = False,
    runtime: Runtime | None = None,
) -> None:
    """`torch.export.export` and `save`, with just the ops that opmux lacks decomposed.

    A vendor's own op is kept if `runtime` has its plugin; the default is a `Runtime()`.
    Raises one UnsupportedError that names all that cannot be expressed, and then writes nothing.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise UsageError(f"path must name a file, not {path!r}")
    check_writable(Path(path))
    inputs = (args,) if isinstance(args, torch.Tensor) else args
    try:
        program = torch.export.export(
            model, tuple(inputs), kwargs, dynamic_shapes=dynamic_shapes, strict=strict
        )
    except Exception as error:  # the model's own code may raise anything
        raise UsageError(f"PyTorch cannot export the model: {error}") from error
    _require_plain_weights(program)
    values = [node.meta.get("val") for node in program.graph.nodes]
    fake_mode = detect_fake_mode(values) or FakeTensorMode()
    lower(program.graph_module, runtime or Runtime(), fake_mode)
    if (shapes := fake_mode.shape_env) is not None:
        # PyTorch reads the file back only if it has the range of each size that is new.
        for symbol in filter(shapes.is_unbacked_symint, shapes.var_to_range):
            program.range_constraints.setdefault(symbol, shapes.var_to_range[symbol])
    _rename_outputs(program)
    _flatten_unnamed_outputs(program)
    save(program, Path(path))
