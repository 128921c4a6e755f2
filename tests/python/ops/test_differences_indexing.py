"""The evidence for differences/indexing.py, and what opmux does instead."""

import pytest
import torch

import opmux

aten = torch.ops.aten
SUM, MEAN = 0, 1


def test_an_embeddings_gradient_checks_its_indices(portable):
    indices = torch.tensor([0, 3])
    with pytest.raises(IndexError):
        aten.embedding(torch.ones(3, 1), indices)
    args = (torch.ones(2, 1), indices, 3, -1, False)
    assert aten.embedding_dense_backward(*args).sum() == 1
    with pytest.raises(opmux.Error, match="index 3 is out of range for size 3"):
        portable.call("aten::embedding_dense_backward", *args)


def bag_args(indices, offsets, dtype, mode, last=False):
    table = torch.ones(3, 1, dtype=dtype)
    return table, torch.tensor(indices), torch.tensor(offsets), False, mode, False, None, last


def their_bags(*args):
    return aten._embedding_bag(*bag_args(*args))[0].flatten().tolist()


def our_bags(runtime, *args):
    bags = runtime.call("aten::_embedding_bag", *bag_args(*args))[0]
    return torch.from_dlpack(bags).flatten().tolist()


def test_the_last_bag_ends_at_the_last_offset(portable):
    bags = ([0, 1, 2, 1], [0, 1, 3])
    assert their_bags(*bags, torch.float32, SUM, True) == [1, 2]
    assert their_bags(*bags, torch.float64, SUM, True) == [1, 3]
    # A mean of ones.
    assert their_bags(*bags, torch.float32, MEAN, True) == [1, pytest.approx(2 / 3)]
    for dtype in (torch.float32, torch.float64):
        assert our_bags(portable, *bags, dtype, SUM, True) == [1, 2]
        assert our_bags(portable, *bags, dtype, MEAN, True) == [1, 1]


def test_offsets_may_be_strided(portable):
    def args(dtype):
        table, indices, offsets, *rest = bag_args([0, 1, 2], [0, 3, 1, 3, 3], dtype, SUM, True)
        return table, indices, offsets[::2], *rest

    assert aten._embedding_bag(*args(torch.float64))[0].tolist() == [[1], [2]]
    with pytest.raises(RuntimeError):
        aten._embedding_bag(*args(torch.float32))
    bags = portable.call("aten::_embedding_bag", *args(torch.float32))[0]
    assert torch.from_dlpack(bags).tolist() == [[1], [2]]


def test_indices_of_two_dims_are_read_in_order(portable):
    bags = ([[0, 1], [2, 1]], [0, 2])
    assert their_bags(*bags, torch.float32, SUM) == [2, 2]
    assert their_bags(*bags, torch.float32, MEAN) == [1, 2]
    assert our_bags(portable, *bags, torch.float32, SUM) == [2, 2]
    assert our_bags(portable, *bags, torch.float32, MEAN) == [1, 1]


def test_offsets_must_not_decrease(portable):
    bags = ([0, 1, 2, 1], [0, 3, 1])
    # In float32, whether PyTorch raises depends on its number of threads.
    assert their_bags(*bags, torch.float64, SUM) == [1, 2, 1]
    with pytest.raises(opmux.Error, match="offsets must not decrease"):
        our_bags(portable, *bags, torch.float64, SUM)


def test_pixel_unshuffle_reshapes_an_empty_tensor(portable):
    images = torch.ones(0, 1, 4, 6)
    assert aten.pixel_unshuffle(images, 2).shape == (0, 1, 4, 6)
    assert aten.pixel_unshuffle(images.to("meta"), 2).shape == (0, 4, 2, 3)
    assert tuple(portable.call("aten::pixel_unshuffle", images, 2).shape) == (0, 4, 2, 3)


def test_out_may_be_an_input(portable):
    x, backwards = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([2, 1, 0])
    assert torch.neg(x, out=x).tolist() == [-1, -2, -3]
    with pytest.raises(RuntimeError, match="a single memory location"):
        torch.gather(x, 0, backwards, out=x)
    portable.call("aten::gather", x, 0, backwards, out=x)
    assert x.tolist() == [-3, -2, -1]
