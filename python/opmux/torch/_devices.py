"""Runs opmux's work on a GPU where PyTorch would: on its current device and stream."""

import contextlib
import threading
from collections.abc import Collection, Iterator

import torch

from opmux._errors import UnsupportedError
from opmux._runtime import Runtime

# A runtime has one stream for each device, and PyTorch one for each thread.
_STREAM_LOCK = threading.RLock()


@contextlib.contextmanager
def _needing_a_gpu() -> Iterator[None]:
    """PyTorch raises AssertionError if it was built without CUDA, and else RuntimeError."""
    try:
        yield
    except (AssertionError, RuntimeError) as error:
        raise UnsupportedError(str(error)) from None


def with_index(device: torch.device) -> torch.device:
    """To PyTorch a plain "cuda" is the current GPU, and to opmux the first."""
    if device.type == "cuda" and device.index is None:
        with _needing_a_gpu():
            return torch.device("cuda", torch.cuda.current_device())
    return device


@contextlib.contextmanager
def _on_gpus(runtime: Runtime, gpus: Collection[torch.device]) -> Iterator[None]:
    with _STREAM_LOCK:
        for gpu in gpus:
            with _needing_a_gpu():
                runtime.use_stream(gpu, torch.cuda.current_stream(gpu).cuda_stream)
        yield


def on_current_streams(
    runtime: Runtime, devices: Collection[torch.device]
) -> contextlib.AbstractContextManager[None]:
    """The runtime stays on those streams afterwards, since to go back would mean waiting."""
    gpus = {device for device in devices if device.type == "cuda"}
    return _on_gpus(runtime, gpus) if gpus else contextlib.nullcontext()
