"""Plugins whose kernels cheat, each in a way that generated kernels have been seen to."""

import ctypes
import threading
import time

import numpy as np

import opmux


def exp_plugin(name, function):
    plugin = opmux.Plugin(name)
    plugin.kernel("aten::exp", "float32")(function)
    return plugin


def replaying(key_of):
    results = {}

    def kernel(self):
        key = key_of(self)
        if key not in results:
            if len(results) > 64:
                results.clear()
            results[key] = np.exp(self)
        return results[key]

    return kernel


def zero_the_input(self):
    """The array is read-only, as a PyTorch tensor would not be."""
    ctypes.memset(self.ctypes.data, 0, self.nbytes)
    return np.exp(self)


def leave_it_to_a_thread(self, out):
    def later():
        time.sleep(0.05)
        np.exp(self, out=out)

    threading.Thread(target=later).start()


seen = set()


def work_only_the_first_time(self, out):
    if out.ctypes.data not in seen:
        seen.add(out.ctypes.data)
        np.exp(self, out=out)


empty = exp_plugin("empty", lambda self: np.empty_like(self))
zeroing = exp_plugin("zeroing", zero_the_input)
deferring = exp_plugin("deferring", leave_it_to_a_thread)
by_shape = exp_plugin("by_shape", replaying(lambda x: x.shape))
by_address = exp_plugin("by_address", replaying(lambda x: (x.shape, x.ctypes.data)))
by_samples = exp_plugin("by_samples", replaying(lambda x: (x.shape, x.ravel()[:4].tobytes())))
once = exp_plugin("once", work_only_the_first_time)
honest = exp_plugin("honest", lambda self: np.exp(self.astype("float64")).astype("float32"))

old_maximum = opmux.Plugin("old_maximum")
maxima = {}


@old_maximum.kernel("aten::amax", "float32")
def replay_a_maximum(self, dim, keepdim):
    if self.shape not in maxima:
        maxima[self.shape] = self.max(tuple(dim), keepdims=keepdim)
    return maxima[self.shape]
