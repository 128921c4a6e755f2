"""Batches of products with long sums, which oneDNN gets wrong when it splits them among threads."""

import numpy as np
import pytest

import opmux


@pytest.mark.parametrize(("batch", "threads"), [(2, 3), (3, 4), (5, 8)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_onednn_keeps_the_matrices_of_a_batch_apart(batch, threads, order):
    random = np.random.default_rng(0)
    left = random.integers(1, 3, [batch, 3, 20069]).astype(np.float32, order=order)
    right = random.integers(1, 3, [batch, 20069, 5]).astype(np.float32, order=order)
    runtime = opmux.Runtime(backends=["onednn"], threads=threads)
    np.testing.assert_array_equal(np.from_dlpack(runtime.call("bmm", left, right)), left @ right)
