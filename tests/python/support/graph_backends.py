"""Sets up the backends that take subgraphs: the tests' own, which is `fuser`, and onednn."""

import json
import shutil
from pathlib import Path

import opmux

FUSER = Path(shutil.which("opmux")).parent.parent / "test-plugins" / "fuser.so"
ONEDNN = "[plugins.onednn]\noptions = { subgraphs = true }\n"


def fuser_config(file, before="", after="", **options):
    """The plugin runs on the CPU unless `device` is given."""
    pairs = {"device": "cpu"} | options
    lines = "".join(f"{key} = {json.dumps(str(value))}\n" for key, value in pairs.items())
    file.write_text(
        f"plugin_files = [{json.dumps(str(FUSER))}]\nhost_fallback = true\n{before}\n"
        f"[plugins.fuser.options]\n{lines}\n{after}\n"
    )
    return file


def onednn_config(file):
    file.write_text(ONEDNN)
    return file


def graph_runtimes(folder):
    """One has only a few ops, one nearly all that a composite's parts need, and one is real."""
    many = "convolution addmm mm bmm add.Tensor sub.Tensor mul.Tensor div.Tensor relu tanh cos sin"
    many += " neg rsqrt sigmoid _softmax mean.dim sum.dim_IntList cat _to_copy view_copy"
    many += " permute_copy slice_copy.Tensor expand_copy"
    configs = [
        fuser_config(folder / "few.toml", ops="aten::addmm aten::tanh aten::add.Tensor"),
        fuser_config(folder / "many.toml", ops=" ".join(f"aten::{op}" for op in many.split())),
        onednn_config(folder / "onednn.toml"),
    ]
    return [opmux.Runtime(config=config) for config in configs]
