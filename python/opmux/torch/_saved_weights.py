"""Prepares an exported program's weights for a file, which holds only their storages' bytes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from opmux._errors import UnsupportedError
from opmux.torch._graphs import all_nodes
from opmux.torch._memory import overlap, storage_of, written_storages
from opmux.torch._tensors import copy_of, is_lazy


def _used_weights(program: ExportedProgram) -> Iterator[tuple[str, torch.Tensor, bool]]:
    """The name and value of each weight that the graph uses, and whether it is written to."""
    written = written_storages(all_nodes(program.graph_module))
    weights: dict[Any, Any] = {**program.state_dict, **program.constants}
    inputs = program.graph.find_nodes(op="placeholder")
    for spec, node in zip(program.graph_signature.input_specs, inputs, strict=True):
        if node.users and isinstance(weight := weights.get(spec.target), torch.Tensor):
            yield str(spec.target), weight, storage_of(node.meta["val"]) in written


def written_weights(program: ExportedProgram) -> Iterator[torch.Tensor]:
    return (weight for _, weight, is_written in _used_weights(program) if is_written)


def drop_unused_parameters(program: ExportedProgram) -> None:
    """PT2E keeps each float weight beside its quantised one. Buffers stay: they may be shared."""
    specs = program.graph_signature.input_specs
    inputs = program.graph.find_nodes(op="placeholder")
    kept = []
    for spec, node in zip(specs, inputs, strict=True):
        if spec.kind == InputKind.PARAMETER and not node.users:
            program.graph.erase_node(node)
            program.state_dict.pop(str(spec.target), None)
        else:
            kept.append(spec)
    specs[:] = kept
    program.graph_module.recompile()


def require_plain_weights(program: ExportedProgram) -> None:
    weights = {**program.state_dict, **program.constants}
    plain = (torch.Tensor, torch.nn.Parameter)
    if odd := [
        f"{name} ({type(w).__name__})" for name, w in weights.items() if type(w) not in plain
    ]:
        raise UnsupportedError(
            f"these weights would be pickled, which opmux refuses: {', '.join(odd)}; "
            "make them plain tensors"
        )


def _copy_what_would_be_misread(weights: dict[str, Any]) -> None:
    """PyTorch's writer ignores a lazy sign, and saves one storage for each address."""
    lengths: dict[int, int] = {}
    for name, weight in weights.items():
        storage = weight.untyped_storage()
        is_cut = lengths.setdefault(storage.data_ptr(), storage.nbytes()) != storage.nbytes()
        # A slice without elements has the address 0, whatever its storage.
        is_empty = weight.numel() == 0
        if is_cut or is_empty or is_lazy(weight):
            weights[name] = copy_of(weight, keep_offset=not is_empty)


def prepare_weights(program: ExportedProgram) -> None:
    used = list(_used_weights(program))
    # Weights share an entry of the file only if all three are the same.
    entries: dict[str, tuple[int, int, torch.dtype]] = {}
    for table in program.state_dict, program.constants:
        _copy_what_would_be_misread(table)
        weights: Any = table.items()
        entries |= {name: (id(table), storage_of(x), x.dtype) for name, x in weights}
    for name, weight, is_written in used:
        for other_name, other, _ in used if is_written else ():
            if entries[name] != entries[other_name] and overlap([weight, other], [0]):
                raise UnsupportedError(
                    f"the model writes to {name}, whose memory {other_name} shares in a way that a "
                    "file cannot hold: keep one of them, and make the other a view in forward"
                )
