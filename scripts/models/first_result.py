"""The time to a model's first result, and the peak memory, in a process without PyTorch."""

import importlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import model_peers
import numpy as np

# ExecuTorch's Python module cannot be loaded without PyTorch.
PEERS = (model_peers.ONNX_RUNTIME, model_peers.OPENVINO)


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    bare_bytes: int  # once the library is imported and the inputs are read


def _peak_bytes() -> int:
    # Not getrusage, whose peak starts at that of the parent process.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024


def _run_once(model: Path, inputs: Path, threads: int, peer: str) -> Cost:
    library = importlib.import_module(model_peers.MODULES[peer][0] if peer else "opmux")
    arrays = dict(np.load(inputs))
    bare, start = _peak_bytes(), time.perf_counter()
    if peer:
        loaded = model_peers.load(peer, model, arrays, threads)
        loaded()
    else:
        loaded = library.Runtime(threads=threads).load(model)
        loaded(**arrays)
    return Cost(time.perf_counter() - start, _peak_bytes(), bare)


def measure(model: Path, inputs: Path, threads: int, peer: str = "") -> Cost:
    """The median of three fresh processes, since the first may not find the file in the cache."""
    command = [sys.executable, __file__, str(model), str(inputs), str(threads), peer]
    return sorted(Cost(*json.loads(subprocess.check_output(command))) for _ in range(3))[1]


if __name__ == "__main__":
    print(
        json.dumps(_run_once(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4]))
    )
