"""Quantises small models with torchao, saves them in each form, and shows what a run calls."""

from collections import Counter

import numpy as np
import torch
from command import report
from model_checks import save
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

import opmux

LINEAR = "opmux::quantized_linear"
CONVOLUTION = "opmux::quantized_convolution"
EMBEDDING = "opmux::quantized_embedding"
QUANTIZE = "quantized_decomposed::quantize_per_tensor"
DEQUANTIZE = "quantized_decomposed::dequantize_per_tensor"

FORMS = ("plain", "decomposed", "opmux")


def quantizer(name, dynamic=False, per_channel=True):
    if name == "x86":
        config = x86.get_default_x86_inductor_quantization_config(is_dynamic=dynamic)
        return x86.X86InductorQuantizer().set_global(config)
    config = xnnpack.get_symmetric_quantization_config(per_channel, is_dynamic=dynamic)
    return xnnpack.XNNPACKQuantizer().set_global(config)


def by_pt2e(model, x, chosen, **options):
    observed = prepare_pt2e(torch.export.export(model.eval(), (x,), **options).module(), chosen)
    observed(x)
    return convert_pt2e(observed)


def save_as(form, model, args, path, **options):
    """For PyTorch's own forms, the model must hold only plain tensors."""
    if form == "opmux":
        opmux.torch.export(model, args, path, **options)
        return path
    return save(model, args, path, form == "decomposed", **options)


def run(path, *inputs, flags=()):
    """The outputs, and how often the run called each op's kernel."""
    given, taken = path.with_suffix(".in.npz"), path.with_suffix(".out.npz")
    np.savez(given, *inputs)
    done = report("run", path, given, "-o", taken, "--profile", *flags)
    calls = Counter()
    for row in done["profile"]["ops"]:
        calls[row["op"]] += row["calls"]
    with np.load(taken) as outputs:
        return [torch.from_numpy(output) for output in outputs.values()], calls
