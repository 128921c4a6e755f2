"""Matrix products, convolutions, attention, FFTs, distances and random ops."""

import torch
from torch.utils._pytree import tree_leaves

from differences import difference

CONVOLUTIONS = ("convolution", "convolution_backward", "conv1d", "conv2d", "conv_transpose2d")
SCALED_OPERANDS = (("self", "scale_a"), ("mat2", "scale_b"))
ATTENTION = "scaled_dot_product_attention"


def raised(outcome):
    return isinstance(outcome, Exception)


def is_close(ours, theirs):
    """Elementwise, to the precision of our dtype."""
    tolerance = max(2 * torch.finfo(ours.dtype).eps, 1e-6) if ours.is_floating_point() else 1e-5
    theirs = theirs.to(ours.dtype)
    return torch.isclose(ours, theirs, rtol=tolerance, atol=1e-5, equal_nan=True)


def agree(ours, theirs):
    return not raised(theirs) and ours.shape == theirs.shape and bool(is_close(ours, theirs).all())


def same_strides(a, b):
    steps = zip(a.shape, a.stride(), b.stride(), strict=True)
    return a.numel() == 0 or all(size == 1 or own == other for size, own, other in steps)


def on_pytorch(call):
    return call.outcome(lambda op, args, kwargs: op(*args, **kwargs))


def unfused_attention(call):
    def run(*_):
        query, mask = call["query"], call["attn_mask"]
        if mask is not None and mask.dtype == torch.bool:
            mask = torch.zeros(mask.shape, dtype=query.dtype).masked_fill(~mask, -torch.inf)
        return torch.ops.aten._scaled_dot_product_attention_math(
            *(query, call["key"], call["value"], mask, call["dropout_p"], call["is_causal"]),
            scale=call["scale"],
            enable_gqa=call["enable_gqa"],
        )[0]

    return call.outcome(run)


def hides_keys(mask):
    if mask is None:
        return False
    hidden = ~mask if mask.dtype == torch.bool else mask <= torch.finfo(mask.dtype).min
    return bool(hidden.any())


def with_work_to_do(call):
    """The call with no empty operands or results, and with every gradient wanted."""

    def filled(tensor):
        lowest = 2 if call.stem == "aten::_pdist_forward" else 1
        sizes = [size if size >= lowest else 11 for size in tensor.shape]
        return tensor if sizes == list(tensor.shape) else torch.ones(sizes, dtype=tensor.dtype)

    busy = call.map(filled)
    if call.stem == "aten::convolution_backward":
        busy.args = (*busy.args[:-1], [True] * 3)
    return busy


@difference(
    "checks that PyTorch skips",
    *("mm", "addmm", "bmm", "matmul", "linear", *CONVOLUTIONS, ATTENTION),
    *("_cdist_forward", "_pdist_forward"),
)
def unchecked_when_unused(call, ours, theirs):
    """PyTorch skips checks of dtypes and shapes if an operand is empty or a gradient is not wanted.
    It rejects the same call once there is something to compute."""
    return raised(ours) and not raised(theirs) and raised(on_pytorch(with_work_to_do(call)))


@difference("one answer for every layout", "linear")
def bias_by_layout(call, ours, theirs):
    """Which shapes and dtypes of bias PyTorch takes depends on whether the input is contiguous.
    opmux takes a bias that broadcasts to the result, and a vector only in the input's dtype."""

    def with_gaps(tensor):
        return torch.stack([tensor, tensor], -1)[..., 0]

    if raised(ours) == raised(theirs) or call["bias"] is None:
        return False
    busy = with_work_to_do(call)
    layouts = busy.map(torch.Tensor.contiguous), busy.map(with_gaps)
    return any(raised(on_pytorch(other)) == raised(ours) for other in layouts)


@difference("convolutions do not depend on PyTorch's choice of backend", *CONVOLUTIONS)
def by_backend(call, ours, theirs):
    """PyTorch picks a backend by dtype, size, CPU and thread count. Only some of them keep three
    dims channels-last, cast a bias, allow an empty image, or return unwanted gradients."""
    if raised(theirs):
        return False
    if raised(ours):
        return "input and bias must have the same dtype" in str(ours) or (
            "leaves no output" in str(ours) and theirs.numel() == 0
        )
    wanted = call["output_mask"] if call.stem == "aten::convolution_backward" else [True]
    results = map(tree_leaves, (ours, theirs, on_pytorch(call.widened())))
    return all(
        agree(own, exact) and (own.dim() == 5 or same_strides(own, other))
        if is_wanted
        else own is None
        for is_wanted, own, other, exact in zip(wanted, *results, strict=True)
    )


@difference("attention is PyTorch's unfused formula", ATTENTION)
def fused_attention(call, ours, theirs):
    """PyTorch's fused kernel gives 0 for a short row of NaN, NaN for is_causal with a negative
    scale, and an error for a mask of one dim; empty operands are not broadcast. Its own formula,
    _scaled_dot_product_attention_math, does none of that."""
    if raised(ours) or (not raised(theirs) and agree(ours, theirs)):
        return False
    exact = unfused_attention(call.widened())
    if call["dropout_p"] > 0:
        return not raised(exact) and ours.shape == exact.shape != theirs.shape
    return agree(ours, exact)


@difference("sums in another order", ATTENTION)
def large_scores(call, ours, theirs):
    """Rounding a score to float32 moves its weight by an epsilon times the score. Two float32
    kernels round differently, which for scores near 100 exceeds the default tolerance."""
    if raised(ours) or raised(theirs) or ours.dtype != torch.float32 or call["dropout_p"] > 0:
        return False
    wide = call.widened()
    query, key, value = wide["query"], wide["key"], wide["value"]
    if ours.shape != theirs.shape or not same_strides(ours, theirs) or key.numel() == 0:
        return False
    if call["enable_gqa"]:
        key = key.repeat_interleave(query.size(-3) // key.size(-3), -3)
    scores = query @ key.mT * (call["scale"] or query.size(-1) ** -0.5)
    exact = unfused_attention(wide)
    value.abs_()
    allowed = 2 * 2.0**-23 * scores.abs().amax(-1, keepdim=True) * unfused_attention(wide)
    return bool((is_close(ours, exact) | ((ours - exact).abs() <= allowed)).all())


@difference("a masked NaN need not spread", ATTENTION)
def hidden_nan(call, ours, theirs):
    """A NaN or an infinity in a key or a value need not reach a query that it is hidden from. In
    PyTorch it does under a mask, and under is_causal it depends on the backend."""
    if raised(ours) or raised(theirs) or not (call["is_causal"] or hides_keys(call["attn_mask"])):
        return False
    exact = unfused_attention(call.widened())
    finite = call["key"].isfinite().all() and call["value"].isfinite().all()
    return not finite and bool((is_close(ours, exact) | exact.isnan()).all())


@difference("cdist is the norm of the differences", "_cdist_forward")
def cdist_by_differences(call, ours, theirs):
    """PyTorch's cdist drops a NaN for p = inf, and its matrix products turn an infinity into NaN
    and a distance of 0 into noise. Its pdist and vector_norm do neither."""
    if raised(ours) or raised(theirs) or call["p"] not in (2, torch.inf):
        return False
    gaps = call["x1"].double().unsqueeze(-2) - call["x2"].double().unsqueeze(-3)
    return ours.is_contiguous() and agree(ours, torch.linalg.vector_norm(gaps, call["p"], -1))


@difference("checks that PyTorch skips", "_pdist_forward", "_fft_r2c", "_fft_c2r")
def left_to_the_public_function(call, ours, theirs):
    """torch.pdist rejects a negative p and a third dim, and makes its input contiguous; torch.fft
    has three normalizations. PyTorch's private ops rely on that, and ours do it themselves."""
    if call.stem != "aten::_pdist_forward":
        return raised(ours) and call["normalization"] not in (0, 1, 2)
    public = call.outcome(lambda *_: torch.pdist(call["self"], call["p"]))
    return raised(public) if raised(ours) else raised(theirs) and agree(ours, public)


@difference("sums in another order", "_scaled_mm")
def scaled_sums_in_another_order(call, ours, theirs):
    """The bound of the other products. PyTorch has no float64 form of this one to judge by."""
    if raised(ours) or raised(theirs) or (ours.dtype, ours.shape) != (torch.float32, theirs.shape):
        return False
    a, b = (call[x].double() * call[scale] for x, scale in SCALED_OPERANDS)
    bias = torch.zeros(1) if call["bias"] is None else call["bias"].double()
    allowed = 8 * 2.0**-23 * (a.abs() @ b.abs() + bias.abs())
    return bool(((ours - (a @ b + bias)).abs() <= allowed).all())
