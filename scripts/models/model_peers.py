"""The runtimes that opmux is compared with. All are optional, and imported only when used."""

import functools
import importlib
import importlib.util
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ONNX_RUNTIME = "ONNX Runtime"
OPENVINO = "OpenVINO"
EXECUTORCH = "ExecuTorch"
INDUCTOR = "torch.compile"
EAGER = "PyTorch"
# By the names that the command line has for them.
PEERS = {
    "eager": EAGER,
    "onnxruntime": ONNX_RUNTIME,
    "openvino": OPENVINO,
    "executorch": EXECUTORCH,
    "inductor": INDUCTOR,
}
# The first runs the model. PyTorch needs onnxscript to write the file that two of them read.
MODULES = {
    ONNX_RUNTIME: ("onnxruntime", "onnxscript"),
    OPENVINO: ("openvino", "onnxscript"),
    EXECUTORCH: ("executorch",),
}

# A model that is bound to its inputs.
Contender = Callable[[], Sequence[Any]]


def missing_for(peer: str) -> list[str]:
    """What must be installed before the peer can run."""
    if peer == INDUCTOR:
        compiler = os.environ.get("CXX", "g++")
        return [] if shutil.which(compiler) else [compiler]
    return [name for name in MODULES.get(peer, ()) if not importlib.util.find_spec(name)]


def _onnx_runtime(file: Path, arrays: dict[str, Any], threads: int) -> Contender:
    library = importlib.import_module("onnxruntime")
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    # Its threads spin within a run, as they do by default, but not into the next runtime's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = library.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return functools.partial(session.run, None, arrays)


def _openvino(file: Path, arrays: dict[str, Any], threads: int) -> Contender:
    # Without the precision hint, it computes in bfloat16 on processors that have that.
    config = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    model = importlib.import_module("openvino").Core().compile_model(file, "CPU", config)
    request = model.create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True).to_tuple()


def _executorch(file: Path, arrays: dict[str, Any], threads: int) -> Contender:
    torch = importlib.import_module("torch")
    library = importlib.import_module("executorch.extension.pybindings.portable_lib")
    library._unsafe_reset_threadpool(threads)
    tensors = tuple(map(torch.from_numpy, arrays.values()))
    module = library._load_for_executorch(str(file))
    return functools.partial(module.forward, tensors, clone_outputs=False)


def load(peer: str, file: Path, arrays: dict[str, Any], threads: int) -> Contender:
    """For a peer that reads a file. A result may be overwritten by the next run."""
    loaders = {ONNX_RUNTIME: _onnx_runtime, OPENVINO: _openvino, EXECUTORCH: _executorch}
    return loaders[peer](file, arrays, threads)
