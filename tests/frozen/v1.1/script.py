"""A script on what the Python API gained with ABI 1.1. It reads the files beside it."""

import pickle
from pathlib import Path

import numpy as np
from kernels import plugin

import opmux
from opmux.testing import conformance_test

here = Path(__file__).parent
rt = opmux.Runtime(plugins=[plugin])
x = np.array([1, 2, 3], np.float32)

y = rt.call("aten::add.Tensor", x, x, alpha=2)
print(plugin.name, rt.explain("add.Tensor", "float32")["chosen"], rt.fallbacks()[0]["count"])
print(rt.call("aten::add.Tensor", x, x).tolist(), rt.call("frozen_python::times", x).numpy())
print(len(y), y.ndim, float(y[1]), y[2].item(), (y > 4).tolist(), 9 in y, np.asarray(y))
stored = pickle.loads((here / "result.pickle").read_bytes())
print(stored.dtype, stored.tolist())

programs = rt.load_all(here / "counter.pt2")
alone = rt.load((here / "counter.pt2").read_bytes(), name="scale")
print(alone.inputs[0]["shape"], alone.outputs[0]["name"], alone.input_names)
programs["add"](x)
print(programs["scale"](x=x)["scaled"].tolist(), alone(x)[0].tolist())
programs["add"].reset()
print(programs["scale"](x)[0].tolist())

report = opmux.conform(load=[here / "kernels.py"], plugin="frozen_python", quick=True)
print(report["passed"], report["failures"], callable(conformance_test(here / "kernels.py")))
