"""Differences in indexing, in embeddings and in the ops that rearrange elements."""

import torch

from differences import difference


@difference("nothing outside a tensor", "embedding_dense_backward")
def gradient_index_out_of_range(call, ours, theirs):
    """PyTorch silently drops the gradient of an index that its own forward op rejects."""
    return isinstance(ours, Exception) and "is out of range for size" in str(ours)


@difference("bags are the same in every dtype and mode", "_embedding_bag")
def irregular_bags(call, ours, theirs):
    """With 2-dim indices, offsets that decrease, or a last offset that is short of the end or in a
    strided tensor, PyTorch's bags depend on the dtype and the mode. Ours follow the offsets."""
    indices, offsets = call["indices"], call["offsets"].flatten().tolist()
    if call["include_last_offset"] and len(offsets) > 1:
        misread = call["weight"].dtype != torch.float64 and not call["offsets"].is_contiguous()
        if misread or offsets[-1] < indices.numel():
            return True
    return indices.dim() == 2 or offsets != sorted(offsets)


@difference("pixel_unshuffle reshapes an empty tensor", "pixel_unshuffle")
def empty_pixel_unshuffle(call, ours, theirs):
    """PyTorch's CPU kernel keeps an empty input's shape, which its meta kernel contradicts."""
    raised = isinstance(ours, Exception) or isinstance(theirs, Exception)
    return not raised and call["self"].numel() == 0 and theirs.shape == call["self"].shape


@difference("out may be an input", "cat", "gather", "index_select", "masked_select")
def out_is_an_input(call, ours, theirs):
    """PyTorch takes such an out in elementwise ops, but refuses it in these. opmux reads the inputs
    before it writes, in every op."""
    refused = isinstance(theirs, Exception) and "a single memory location" in str(theirs)
    return refused and "out" in call.kwargs and not isinstance(ours, Exception)


@difference(
    "8-bit floats can be moved about",
    *("flip", "fliplr", "flipud", "rot90", "pixel_shuffle", "pixel_unshuffle", "index_put"),
)
def moves_of_8_bit_floats(call, ours, theirs):
    """PyTorch has no kernel for these, so it judges the same elements as bytes."""
    x = call["self"]
    if not (x.is_floating_point() and x.itemsize == 1 and isinstance(ours, torch.Tensor)):
        return False
    if "not implemented for 'Float8" not in str(theirs):
        return False
    as_bytes = call.map(lambda t: t.view(torch.uint8) if t.dtype == x.dtype else t)
    expected = as_bytes.op(*as_bytes.args, **as_bytes.kwargs)
    return torch.equal(ours.view(torch.uint8), expected)
