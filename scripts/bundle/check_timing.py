"""Times several calls in turns, so that a change in the machine's speed hits them all."""

import statistics
import time
from collections.abc import Callable

import torch

Call = Callable[[], object]


def seconds_in_turns(calls: dict[str, Call], on_gpu: bool, small: bool) -> dict[str, float]:
    """The median time of each call."""

    def turn(call: Call, repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        if on_gpu:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    if small:
        return {name: turn(call, 1) for name, call in calls.items()}
    # A program's first runs record it and capture it.
    warm = {name: min(turn(call, 1) for _ in range(3)) for name, call in calls.items()}
    # On a GPU, the kernels' rows take thousands of turns, and have under a minute.
    each_turn = 0.004 if on_gpu else 0.01
    rounds = [
        {name: turn(call, int(each_turn / warm[name]) + 1) for name, call in calls.items()}
        for _ in range(7)
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}


def captured(call: Call, repeats: int = 1) -> Call:
    """Replays the call from a CUDA graph. It must have run before, on the current stream."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for _ in range(repeats):
            call()
    return graph.replay


def copy_of(moved_bytes: int, device: str) -> Call:
    """A plain copy that reads and writes this many bytes in all."""
    source = torch.zeros(moved_bytes // 2, dtype=torch.uint8, device=device)
    target = torch.empty_like(source)
    return lambda: target.copy_(source)
