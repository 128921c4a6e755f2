"""Differences in pooling, resampling and padding."""

import torch

from differences import difference


@difference("one answer for every layout", "max_pool3d_with_indices")
def volume_layout(call, ours, theirs):
    """PyTorch refuses some channels-last inputs, such as int8 volumes of over 127 elements, and in
    others gives another index for a window with no maximum. opmux gives its contiguous result."""
    if isinstance(ours, Exception):
        return False
    dense = call.map(torch.Tensor.contiguous).outcome(lambda op, args, kwargs: op(*args, **kwargs))
    if isinstance(dense, Exception) or not all(map(identical, ours, dense)):
        return False
    return isinstance(theirs, Exception) or not identical(theirs[1], dense[1])


@difference("resizing to one column", "_upsample_bilinear2d_aa", "upsample_bilinear2d")
def one_column(call, ours, theirs):
    """When the result is one pixel wide, PyTorch's two-pass filters give every row the weights of
    the first, or fail an internal assertion. opmux gives what they do for two equal columns."""
    if isinstance(ours, Exception) or ours.shape[3] != 1:
        return False
    if isinstance(theirs, Exception):
        if "INTERNAL ASSERT" not in str(theirs):
            return False
    elif ours.shape != theirs.shape:
        return False
    image, rows = call.tensors()[0].flatten(0, 1).unsqueeze(1), ours.shape[2]
    if call.stem == "aten::_upsample_bilinear2d_aa":
        resize, scales = call.op, (call["scales_h"], call["scales_w"])
    elif image.dtype == torch.uint8:
        resize, scales = torch.ops.aten.upsample_bilinear2d, call["scale_factors"] or (None, None)
    else:
        return False
    column = resize(image, [image.shape[2], 1], call["align_corners"], None, scales[1])
    expected = resize(column.repeat(1, 1, 1, 2), [rows, 2], call["align_corners"], scales[0], None)
    expected = expected[..., 0].reshape(ours.shape)
    return torch.allclose(ours.double(), expected.double(), atol=1e-5, equal_nan=True)


@difference(
    "checks that PyTorch skips",
    *("_adaptive_avg_pool2d", "adaptive_avg_pool1d", "adaptive_avg_pool2d"),
    *("_upsample_bilinear2d_aa", "grid_sampler_2d"),
)
def nothing_to_compute(call, ours, theirs):
    """PyTorch checks the dtype only if it has something to compute, and so not for an empty result
    or a resize to the same size."""
    refused = isinstance(ours, Exception) and "does not take" in str(ours)
    if not refused or isinstance(theirs, Exception):
        return False
    unchanged = "upsample" in call.stem and theirs.shape == call.tensors()[0].shape
    return unchanged or theirs.numel() == 0


@difference("one answer for every layout", "upsample_nearest2d")
def nearest_pixel(call, ours, theirs):
    """PyTorch has two kernels that can pick different pixels, and chooses between them by layout
    and size. opmux always picks those of the one for small or channels-last images."""
    if isinstance(ours, Exception) or isinstance(theirs, Exception):
        return False
    wide = call["input"].repeat(1, 4, 1, 1).contiguous(memory_format=torch.channels_last)
    expected = call.op(wide, call["output_size"], call["scale_factors"])
    return identical(ours, expected[:, : ours.shape[1]])


@difference("nothing outside a tensor", "pad")
def wraps_into_cropped(call, ours, theirs):
    """Where a pad is wider than what a negative pad at the other end leaves, PyTorch copies from
    parts of its result that it has not written. opmux raises."""
    wraps = isinstance(ours, Exception) and "more than once" in str(ours)
    pairs = zip(reversed(call["self"].shape), call["pad"][::2], call["pad"][1::2], strict=False)
    return wraps and any(min(ends) < 0 and max(ends) > size + min(ends) for size, *ends in pairs)


def identical(a, b):
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
