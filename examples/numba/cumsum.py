"""A cumulative sum in Numba. To check it:

python -m opmux conform --load cumsum.py --plugin numba
"""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

import opmux

plugin = opmux.Plugin("numba")


# Without the GIL, calls from several threads run side by side.
@numba.njit(nogil=True)
def sum_along_middle(x: NDArray[Any], y: NDArray[Any]) -> None:
    outer, length, inner = x.shape
    # Totals in float32 would stop growing once they were 2^24 times a term.
    totals = np.empty(inner, np.float64)
    for i in range(outer):
        totals[:] = 0
        for j in range(length):
            for k in range(inner):
                totals[k] += x[i, j, k]
                y[i, j, k] = totals[k]


@plugin.kernel("aten::cumsum", dtypes=["float32", "float64"])
def cumsum(self: NDArray[Any], dim: int, *, dtype: object, out: NDArray[Any]) -> None:
    # Core has cast `self` to `dtype`, and both arrays are contiguous, so these are views.
    shape = math.prod(self.shape[:dim]), -1, math.prod(self.shape[dim + 1 :])
    sum_along_middle(self.reshape(shape), out.reshape(shape))
