"""Writes .pt2 files of long chains of tiny ops, which PyTorch would take minutes to export."""

import json
import zipfile
from pathlib import Path
from typing import Any

FLOAT32 = STRIDED = 7
POSITIONAL = 1
ROWS = {"as_expr": {"expr_str": "Symbol('s0', positive=True, integer=True)", "hint": {"as_int": 4}}}


def _tensor(name: str) -> dict[str, Any]:
    return {"as_tensor": {"name": name}}


def _metadata(is_transposed: bool) -> dict[str, Any]:
    order = -1 if is_transposed else 1
    return {
        "dtype": FLOAT32,
        "sizes": [ROWS, {"as_int": 2}][::order],
        "strides": [{"as_int": 2}, {"as_int": 1}][::order],
        "storage_offset": {"as_int": 0},
        "requires_grad": False,
        "device": {"type": "cpu", "index": None},
        "layout": STRIDED,
    }


def _graph(ops: list[str]) -> dict[str, Any]:
    nodes, values = [], {"x": _metadata(False)}
    last, is_transposed = "x", False
    for number, op in enumerate(ops):
        name = f"{op}_{number}"
        is_transposed ^= op == "t"
        values[name] = _metadata(is_transposed)
        nodes.append(
            {
                "name": name,
                "target": f"torch.ops.aten.{op}.default",
                "inputs": [{"name": "self", "arg": _tensor(last), "kind": POSITIONAL}],
                "outputs": [_tensor(name)],
                "metadata": {},
            }
        )
        last = name
    return {
        "inputs": [_tensor("x")],
        "outputs": [_tensor(last)],
        "nodes": nodes,
        "tensor_values": values,
        **{f"{kind}_values": {} for kind in ("sym_int", "sym_bool", "sym_float", "custom_obj")},
    }


def write_chain(path: Path, ops: list[str]) -> Path:
    """Applies each of `ops`, which are "t" or elementwise, to an input of shape [any, 2]."""
    graph = _graph(ops)
    signature = {
        "input_specs": [{"user_input": {"arg": graph["inputs"][0]}}],
        "output_specs": [{"user_output": {"arg": graph["outputs"][0]}}],
    }
    model = {
        "graph_module": {"graph": graph, "signature": signature, "module_call_graph": []},
        "opset_version": {"aten": 10},
        "range_constraints": {"s0": {"min_val": 2, "max_val": None}},
        "schema_version": {"major": 8, "minor": 20},
        "guards_code": [],
    }
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("chain/archive_format", "pt2")
        archive.writestr("chain/models/model.json", json.dumps(model))
        for kind in ("weights", "constants"):
            archive.writestr(f"chain/data/{kind}/model_{kind}_config.json", '{"config": {}}')
    return path
