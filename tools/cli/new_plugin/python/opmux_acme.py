"""The kernels of the plugin acme."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import opmux

plugin = opmux.Plugin("acme", version="0.1")


# `opmux ops --op aten::relu` shows an op's arguments, and what opmux has checked about them.
@plugin.kernel("aten::relu", dtypes=["float32"])
def relu(self: NDArray[Any]) -> NDArray[Any]:
    return np.where(self < 0, 0, self)
