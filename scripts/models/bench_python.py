"""Measures what a call of a Python kernel costs beyond the function, and prints a table."""

import torch  # noqa: F401, I001 (it comes first, so that there is one OpenMP)

import timeit
from collections.abc import Callable
from typing import Any

from bench_common import markdown_table

import opmux

CALLS, ROUNDS = 2000, 21
# These do nothing, so all of their time is the call's.
KERNELS: dict[str, Callable[..., Any]] = {
    "Returns its result": lambda self, other, alpha: self,
    "Takes `out`": lambda self, other, alpha, out: None,
}


def microseconds(runtime: opmux.Runtime) -> str:
    x = runtime.call("aten::ones", [4])
    times = timeit.repeat(
        lambda: runtime.call("aten::add.Tensor", x, x), number=CALLS, repeat=ROUNDS
    )
    return f"{sorted(times)[ROUNDS // 2] / CALLS * 1e6:.1f} µs"


def main() -> None:
    rows = []
    for style, function in KERNELS.items():
        row = {"Kernel": style}
        for arrays in "numpy", "torch":
            plugin = opmux.Plugin("idle", arrays)
            plugin.kernel("aten::add.Tensor", "float32")(function)
            row[f"`{arrays}`"] = microseconds(opmux.Runtime(plugins=[plugin]))
        rows.append(row | {"The same call on `simd`": microseconds(opmux.Runtime())})
    print(markdown_table("A whole `rt.call` of `add` on four elements", rows))


if __name__ == "__main__":
    main()
