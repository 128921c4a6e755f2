"""Kernels on the first API for plugins in Python."""

import numpy as np

import opmux

plugin = opmux.Plugin("frozen_python", arrays="numpy", device="cpu", priority=2000, version="1.1")


@plugin.kernel("aten::add.Tensor", dtypes=["float32"], strides=True, precision=["ftz"])
def add(self, other, *, alpha, out, call):
    if alpha != 1:
        raise opmux.Decline(f"alpha must be 1 in {call.dtype} on the {call.device}")
    np.add(self, other, out=out)


def times(x, factor):
    return x * factor


plugin.define(
    "frozen_python::times(Tensor x, int factor=3) -> Tensor",
    dtypes=["float32"],
    shapes=lambda x, factor: x,
    reference=times,
    ulps=1,
    cases=["T[2, 3], factor=2"],
)
plugin.kernel("frozen_python::times")(times)
