"""The evidence for each of differences/images.py."""

import pytest
import torch

import opmux

aten = torch.ops.aten


def run(runtime, op, *args):
    result = runtime.call(op.name(), *args)
    return torch.from_dlpack(result[-1] if isinstance(result, tuple) else result)


def test_max_pool3d_takes_every_layout(portable):
    op = aten.max_pool3d_with_indices.default
    volume = (torch.arange(2 * 6**3) % 101).reshape(1, 2, 6, 6, 6).to(torch.int8)
    for strided in (
        volume.contiguous(memory_format=torch.channels_last_3d),
        volume[0].contiguous(memory_format=torch.channels_last),
    ):
        with pytest.raises(RuntimeError):
            op(strided, [2])
        assert torch.equal(run(portable, op, strided, [2]), op(strided.contiguous(), [2])[1])


def test_max_pool3d_indices_do_not_depend_on_the_layout(portable):
    op = aten.max_pool3d_with_indices.default
    volume = torch.full((1, 2, 3, 3, 3), -torch.inf)
    strided = volume.contiguous(memory_format=torch.channels_last_3d)
    window = ([2], [1], [1], [2])
    assert not torch.equal(op(strided, *window)[1], op(volume, *window)[1])
    assert torch.equal(run(portable, op, strided, *window), op(volume, *window)[1])


def test_resizing_to_one_column(portable):
    op = aten._upsample_bilinear2d_aa.default
    column = torch.tensor([0.0, 4.0]).reshape(1, 1, 2, 1)
    right = [0, 1, 3, 4]
    assert op(column.mT, [1, 4], False).flatten().tolist() == right
    assert op(column, [4, 1], False).flatten().tolist() != right
    assert run(portable, op, column, [4, 1], False).flatten().tolist() == right
    colours = torch.full((1, 3, 4, 4), 7, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="INTERNAL ASSERT"):
        op(colours, [1, 1], False)
    assert run(portable, op, colours, [1, 1], False).flatten().tolist() == [7, 7, 7]


def test_images_of_the_wrong_dtype_are_always_refused(portable):
    for op, dtype, idle, busy in (
        (aten._upsample_bilinear2d_aa.default, torch.float16, ([4, 4], False), ([3, 3], False)),
        (aten._adaptive_avg_pool2d.default, torch.int16, ([0, 2],), ([2, 2],)),
    ):
        image = torch.ones(1, 2, 4, 4, dtype=dtype)
        op(image, *idle)
        with pytest.raises(RuntimeError):
            op(image, *busy)
        with pytest.raises(opmux.UnsupportedError):
            run(portable, op, image, *idle)


def test_nearest_pixels_do_not_depend_on_the_layout(portable):
    op = aten.upsample_nearest2d.vec
    image = torch.arange(4.0 * 5 * 70).reshape(1, 4, 5, 70)
    strided = image.contiguous(memory_format=torch.channels_last)
    args = (None, [1.1, 2.0])
    assert not torch.equal(op(image, *args), op(strided, *args))
    for layout in (image, strided):
        assert torch.equal(run(portable, op, layout, *args), op(strided, *args))


def test_circular_pads_fit_in_what_cropping_leaves(portable):
    # Cropping leaves no element at all, and PyTorch still returns one.
    row = torch.ones(1, 1, 1)
    assert aten.pad(row, [1, -1], "circular").shape == (1, 1, 1)
    with pytest.raises(opmux.Error, match="more than once"):
        run(portable, aten.pad.default, row, [1, -1], "circular")
