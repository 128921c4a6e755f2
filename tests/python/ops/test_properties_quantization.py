"""simd's kernels that quantise and dequantise, bit for bit against the ops' parts."""

import pytest
import torch
from random_tensors import Draw
from simd_runtimes import own_result

FLOATS = (torch.float32, torch.float32, torch.bfloat16, torch.float16)
BYTES = (torch.int8, torch.uint8)
# Each with the block of a row, or of a group.
SHAPES = (
    ((1, 1, 576), (1, 1, 576)),
    ((2, 5, 37), (1, 1, 37)),
    ((70, 1031), (1, 1031)),
    ((3, 4200), (1, 2100)),
    ((9, 96), (1, 32)),
    ((2, 3, 9, 11), (2, 3, 9, 11)),
)


def same(simd, portable, op, *args, **options):
    """The results, which must be equal on both."""
    found, wanted = own_result(simd, op, *args, **options), portable.call(op, *args, **options)
    pairs = zip(found, wanted, strict=True) if isinstance(found, tuple) else [(found, wanted)]
    results = []
    for pair in pairs:
        ours, theirs = map(torch.from_dlpack, pair)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
        results.append(ours)
    return results


def random_values(draw, shape, specials):
    size = draw.choice([1e-6, 0.1, 1, 300])
    ends = draw.choice([(-size, size), (0, size), (-size, size / 7), (0, 0)])
    return draw.tensor(shape, draw.choice(FLOATS), *ends, specials)


def random_range(draw, dtype):
    whole = torch.iinfo(dtype)
    return draw.choice([(whole.min, whole.max), (0, 127), (max(whole.min, -8), 7)])


@pytest.mark.parametrize("seed", range(3))
def test_affine(simd, portable, seed):
    draw = Draw(seed)
    for _ in range(30):
        (shape, block), dtype = draw.choice(SHAPES), draw.choice(BYTES)
        x, ends = random_values(draw, shape, draw.random() < 0.2), random_range(draw, dtype)
        x = x if len(shape) == 4 else x.contiguous()
        mapping = draw.choice(["ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"])
        options = {
            "eps": draw.choice([None, 1e-5, 2.0**-23]),
            "scale_dtype": draw.choice([None, *FLOATS]),
            "zero_point_dtype": draw.choice([dtype, torch.int32]),
            "keepdim": draw.random() < 0.5,
        }
        op = "torchao::choose_qparams_affine"
        for values in (x, x.nan_to_num(0, 0, 0)):
            chosen = same(simd, portable, op, values, mapping, block, dtype, *ends, **options)
        (q,) = same(simd, portable, "torchao::quantize_affine", x, block, *chosen, dtype, *ends)
        op = "torchao::dequantize_affine"
        same(simd, portable, op, q, block, *chosen, dtype, output_dtype=draw.choice(FLOATS))


@pytest.mark.parametrize("seed", range(3))
def test_per_tensor(simd, portable, seed):
    draw = Draw(seed)
    prefix = "quantized_decomposed::"
    for _ in range(30):
        (shape, _), dtype = draw.choice(SHAPES), draw.choice(BYTES)
        ends = random_range(draw, dtype)
        op = prefix + draw.choice(["choose_qparams.tensor", "choose_qparams_symmetric.tensor"])
        chosen = same(simd, portable, op, random_values(draw, shape, False), *ends, 2.0**-12, dtype)
        form = draw.choice(["", ".tensor"])
        args = (*(chosen if form else (x.item() for x in chosen)), *ends, dtype)
        # Halves of a step are ties, or lie next to one.
        x = draw.tensor(shape, torch.int32, -600, 600) * (chosen[0].item() / 2)
        x = draw.choice([x.to(draw.choice(FLOATS)), random_values(draw, shape, True)])
        (q,) = same(simd, portable, prefix + "quantize_per_tensor" + form, x, *args)
        op = prefix + "dequantize_per_tensor" + form
        same(simd, portable, op, q, *args, out_dtype=draw.choice(FLOATS))
