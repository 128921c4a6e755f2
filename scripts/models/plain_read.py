"""How fast the machine reads memory: the limit of decoding, which reads every weight once."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import opmux

ROW = 4096


class PlainRead:
    """Several readers, since none is the fastest on every processor."""

    def __init__(self, size: int, runtime: opmux.Runtime) -> None:
        matrix = np.ones((size // (4 * ROW), ROW), np.float32)
        parts = np.array_split(matrix.view(np.int32), runtime.threads)

        def numpy_maximum() -> None:
            with ThreadPoolExecutor(len(parts)) as threads:
                list(threads.map(np.max, parts))

        self._readers: list[Callable[[], object]] = [
            numpy_maximum,
            functools.partial(runtime.call, "aten::sum", matrix),
            functools.partial(runtime.call, "aten::linear", matrix[:1], matrix),
        ]

    def seconds(self) -> float:
        """The median time of the fastest reader."""
        medians = []
        for read in self._readers:
            times = [time.perf_counter()]
            for _ in range(5):
                read()
                times.append(time.perf_counter())
            medians.append(float(np.median(np.diff(times))))
        return min(medians)
