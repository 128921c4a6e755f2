"""Quantised 3-D convolutions of depth 1, on which oneDNN's own kernel for AVX-512 goes wrong."""

import numpy as np
import pytest

import opmux


@pytest.mark.parametrize(
    ("dtype", "image", "kernel", "stride", "padding", "channels"),
    [
        (np.int8, [1, 4, 3], [3, 3, 2], [1, 1, 2], [2, 2, 2], 1),
        (np.uint8, [1, 3, 3], [3, 2, 3], [2, 2, 1], [2, 0, 2], 4),
        (np.uint8, [1, 4, 2], [2, 1, 3], [2, 2, 2], [2, 1, 2], 17),
    ],
)
def test_onednn_gives_the_references_sums(
    portable, dtype, image, kernel, stride, padding, channels
):
    random = np.random.default_rng(0)
    scale = np.ones(1, np.float32)
    pixels = random.integers(0, 9, [2, 1, *image]).astype(dtype)
    weight = random.integers(-3, 4, [channels, 1, *kernel]).astype(np.int8)
    args = (pixels, scale, None, weight, scale, None, None, stride, padding, [1], 1)
    got, wanted = (
        np.from_dlpack(runtime.call("opmux::quantized_convolution", *args, out_dtype="float32"))
        for runtime in (opmux.Runtime(backends=["onednn", "portable"], threads=3), portable)
    )
    assert wanted.any()
    np.testing.assert_array_equal(got, wanted)
