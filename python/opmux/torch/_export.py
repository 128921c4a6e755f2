"""Writes a model as a `.pt2` file that opmux can run."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram, ShapesCollection
from torch.export.graph_signature import ConstantArgument
from torch.utils import _pytree as pytree

from opmux._errors import UnsupportedError, UsageError
from opmux._runtime import Runtime
from opmux.torch._int4 import pack_int4_weights
from opmux.torch._lower import lower
from opmux.torch._recording import Recording, drop_aliases
from opmux.torch._recurrent import any_length
from opmux.torch._save import check_writable, save
from opmux.torch._saved_weights import (
    drop_unused_parameters,
    prepare_weights,
    require_plain_weights,
)
from opmux.torch._state import export_with_state
from opmux.torch._subclasses import plain_weights
from opmux.torch._tensors import copy_of


def _own_example(example: torch.Tensor) -> torch.Tensor:
    """PyTorch takes one tensor for one input, wherever it appears, and so it does a weight."""
    is_dense = example.layout == torch.strided and not (example.is_nested or example.is_quantized)
    if type(example) in (torch.Tensor, torch.nn.Parameter) and is_dense:
        own = copy_of(example).requires_grad_(example.requires_grad)
    else:
        own = example.detach()
    # Such as the marks of torch._dynamo.mark_dynamic.
    vars(own).update({key: x for key, x in vars(example).items() if key.startswith("_dynamo")})
    return own


def _trace(
    model: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any, strict: bool
) -> ExportedProgram:
    try:
        if isinstance(dynamic_shapes, ShapesCollection):  # which knows the examples by identity
            dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)
        args, kwargs = pytree.tree_map_only(
            torch.Tensor, _own_example, (tuple(args), dict(kwargs or {}))
        )
        with Recording(), any_length():
            program = torch.export.export(
                model, args, kwargs, dynamic_shapes=dynamic_shapes, strict=strict
            )
    except UnsupportedError:
        raise
    except Exception as error:  # the model's own code may raise anything
        raise UsageError(f"PyTorch cannot export the model: {error}") from error
    drop_aliases(program.graph_module)
    return program


def _rename_outputs(program: ExportedProgram) -> None:
    outputs: Any = program.graph.output_node().args[0]
    for spec, output in zip(program.graph_signature.output_specs, outputs, strict=True):
        if isinstance(output, torch.fx.Node):
            if isinstance(output.meta["val"], torch.SymBool):
                raise UnsupportedError(
                    f"a file cannot hold an output that is a bool and varies, as {output.name} "
                    "does: return an int or a tensor"
                )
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

    Weights that torchao has quantised are saved as plain tensors, and int4 in four bits.
    A vendor's own op is kept if `runtime` has its plugin; the default is a `Runtime()`.
    Raises one UnsupportedError that names all that cannot be expressed, and then writes nothing.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise UsageError(f"path must name a file, not {path!r}")
    check_writable(Path(path))
    if not isinstance(model, torch.nn.Module):
        raise UsageError(f"PyTorch cannot export a {type(model).__name__}, only a torch.nn.Module")
    inputs = (args,) if isinstance(args, torch.Tensor) else args
    trace = functools.partial(_trace, model, inputs, kwargs, dynamic_shapes)
    with plain_weights(model):
        program = export_with_state(model, trace, strict)
    drop_unused_parameters(program)
    require_plain_weights(program)
    values = [node.meta.get("val") for node in program.graph.nodes]
    fake_mode = detect_fake_mode(values) or FakeTensorMode()
    lower(program.graph_module, runtime or Runtime(), fake_mode)
    if (shapes := fake_mode.shape_env) is not None:
        # PyTorch reads the file back only if it has the range of each size that is new.
        for symbol in filter(shapes.is_unbacked_symint, shapes.var_to_range):
            program.range_constraints.setdefault(symbol, shapes.var_to_range[symbol])
    pack_int4_weights(program, fake_mode)
    prepare_weights(program)
    _rename_outputs(program)
    _flatten_unnamed_outputs(program)
    save(program, Path(path))
