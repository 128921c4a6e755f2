"""A result acts as the array that it is, or raises."""

import copy
import ctypes
import enum
import fractions
import operator
import pickle
import random

import numpy as np
import pytest
import torch

import opmux

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
]


@pytest.fixture
def result(runtime):
    return lambda values: runtime.call("aten::alias", values)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_numpy_and_pickle_see_the_numbers(result, dtype):
    source = torch.tensor([[0, 0, 1], [5, 0, 2]]).to(dtype).T
    ours = result(source)
    expected = (source.float() if dtype == torch.bfloat16 else source).numpy()
    for array in (np.asarray(ours), np.array(ours), ours.numpy(), np.stack([ours])[0]):
        np.testing.assert_array_equal(array, expected, strict=True)
    assert np.argmax(ours) == np.argmax(expected)
    assert (np.shape(ours), np.ndim(ours), np.size(ours), len(ours)) == ((3, 2), 2, 6, 3)
    assert np.array([ours[0, 1], ours[1, 0]]).tolist() == [expected[0, 1], 0]
    pickles = [pickle.dumps(ours, protocol) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)]
    copies = [copy.copy(ours), copy.deepcopy(ours), *map(pickle.loads, pickles)]
    wanted = source.clone()
    source.zero_()
    for duplicate in copies:
        torch.testing.assert_close(torch.from_dlpack(duplicate), wanted, rtol=0, atol=0)


def test_a_pickle_of_the_first_format_loads():
    stored = (
        b"ccopy_reg\n__newobj__\n(copmux._core\nTensor\ntR(I1\nVint16\n(I2\nt"
        b"c_codecs\nencode\n(V\x01\\u0000\x02\\u0000\nVlatin1\ntRtb."
    )
    assert pickle.loads(stored).tolist() == [1, 2]
    with pytest.raises(opmux.FileError, match="newer opmux"):
        pickle.loads(stored.replace(b"(I1\n", b"(I2\n"))
    with pytest.raises(opmux.FileError, match="damaged"):
        pickle.loads(stored.replace(b"(I2\n", b"(I9\n"))


def test_numpy_copies_only_when_it_is_asked_or_must(runtime, result):
    source = np.ones(3, "float32")
    assert np.shares_memory(np.asarray(result(source), copy=False), source)
    assert not np.shares_memory(np.array(result(source)), source)
    assert not np.asarray(runtime.constant(source)).flags.writeable
    assert np.asarray(result(source), dtype="float64").dtype == "float64"
    with pytest.raises(ValueError, match="copy"):
        np.asarray(result(source), dtype="float64", copy=False)
    with pytest.raises(ValueError, match="copy"):
        np.asarray(result(torch.ones(3).bfloat16()), copy=False)
    with pytest.raises(ValueError, match="read-only"):
        result(torch.ones(3).bfloat16()).numpy()[0] = 7
    assert np.array(result(torch.ones(3).bfloat16())).flags.writeable


def test_one_element_is_a_number_and_several_are_not(result):
    assert [bool(result(torch.tensor(x))) for x in (0.0, [0], float("nan"))] == [False, False, True]
    half = result(torch.tensor([[2.5]]).bfloat16())
    assert (int(half), float(half), complex(half), half.item()) == (2, 2.5, 2.5, 2.5)
    assert f"{half:.2f}" == "2.50"
    assert int(result(torch.tensor(2**62 + 1))) == 2**62 + 1
    assert "abc"[result(torch.tensor(1))] == "b"
    for convert in (bool, int, float, complex):
        for several in (torch.zeros(2), torch.zeros(0)):
            with pytest.raises(ValueError, match="not one number"):
                convert(result(several))
    for convert, value in [
        *((operator.index, value) for value in (1.0, True, [1])),
        *((float, 1j), (len, 1), (list, 1)),
    ]:
        with pytest.raises(TypeError):
            convert(result(torch.tensor(value)))


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int64], ids=str)
def test_comparisons_are_elementwise(result, name, dtype):
    compare = getattr(operator, name)
    source = torch.tensor([[0.1, 3], [4, -1]]).to(dtype)
    row = torch.tensor([4.0, 3])
    for ours, theirs in [(3, 3), (0.1, 0.1), (np.float32(3), 3), (row, row), (result(row), row)]:
        assert compare(result(source), ours).tolist() == compare(source, theirs).tolist()
    for ours, theirs in [(3, 3), (row, row), (row.numpy(), row)]:
        assert compare(ours, result(source)).tolist() == compare(theirs, source).tolist()


def test_a_comparison_is_never_false_by_accident(result):
    ours = result(np.array([1, 2]))
    for other in ([1, 2], (1, 2), range(1, 3), fractions.Fraction(1)):
        with pytest.raises((TypeError, opmux.UsageError)):
            operator.eq(ours, other)
    assert operator.ne(ours, None)
    assert (2 in ours, 3 in ours, ours in {ours}) == (True, False, True)
    with pytest.raises(TypeError):
        ours * 2
    with pytest.raises(TypeError):
        ours[0] = 1


def random_index(chooser, shape):
    items = []
    for size in shape[: chooser.randint(0, len(shape))]:
        bound = [None, *range(-size - 2, size + 3)]
        positions = [chooser.randrange(-size, size) for _ in range(2)]
        choices = [
            positions[0],
            torch.tensor(positions[0]),
            slice(chooser.choice(bound), chooser.choice(bound), chooser.choice([None, 2, 2**40])),
            slice(None),
            positions,
            torch.tensor(positions, dtype=torch.int32),
            torch.arange(size) >= size - 2,
        ]
        items.append(chooser.choice(choices))
    for _ in range(chooser.randint(0, 2)):
        items.insert(chooser.randint(0, len(items)), None)
    return tuple(items) if chooser.random() < 0.7 else (*items, ...)


def test_indexing_is_pytorchs(result):
    chooser = random.Random(0)
    source = torch.arange(120.0).reshape(5, 4, 6)[1:, :, ::2].permute(2, 0, 1)
    ours = result(source)
    mask = source[:, :, 0] > 50
    fixed = [(..., 1), mask, (mask, 2), [], [True, False, True], np.array([[0], [2]]), np.int64(1)]
    for index in [*fixed, *(random_index(chooser, source.shape) for _ in range(500))]:
        torch.testing.assert_close(torch.from_dlpack(ours[index]), source[index], msg=str(index))
    assert torch.from_dlpack(ours[1]).data_ptr() == source[1].data_ptr()
    assert [row.tolist() for row in ours] == source.tolist()
    assert [row.tolist() for row in reversed(ours)] == source.flip(0).tolist()
    for index in (3, -4, 2**70, [3], (0, 0, 0, 0), (..., ...), 1.0, "a", True, mask[0], [0.5]):
        with pytest.raises(IndexError):
            ours[index]


class Exported(ctypes.Structure):
    """The start of DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
    )


def export(tensor, **keywords):
    """The flags and the data pointer."""
    capsule = tensor.__dlpack__(max_version=(1, 0), **keywords)
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    exported = Exported.from_address(address)
    return exported.flags, exported.data


def test_dlpack_to_the_letter(runtime, result):
    read_only, is_copied = 1, 2
    source = np.ones(3)
    address = source.ctypes.data
    ours, constant = result(source), runtime.constant(source)
    for wish in (None, False, np.False_):
        assert export(ours, copy=wish) == (0, address)
    for wish in (True, np.True_):
        flags, data = export(constant, copy=wish)
        assert flags == is_copied
        assert data != address
    assert export(constant) == (read_only, address)
    assert export(ours, stream=-1, dl_device=(1, 0)) == (0, address)
    assert export(ours[:0]) == export(runtime.call("aten::ones", [0, 2])) == (0, None)
    assert isinstance(ours.__dlpack_device__()[0], enum.IntEnum)
    for refused in (constant.__dlpack__, lambda: export(ours, dl_device=(2, 0))):
        with pytest.raises(BufferError):
            refused()
    with pytest.raises(ValueError, match="stream"):
        export(ours, stream=1)
    with pytest.raises(TypeError):
        export(ours, dl_device="cpu")


def test_a_result_on_a_device(test_plugins):
    rt = opmux.Runtime(plugins=test_plugins / "late.so")
    ours = rt.call("aten::_to_copy", np.arange(3.0), device="ext")
    assert (np.argmax(ours), float(ours[1]), (ours == 2).tolist()) == (2, 1, [False, False, True])
    assert (copy.deepcopy(ours).device, ours[1:].device) == ("ext:0", "ext:0")
    assert export(ours, dl_device=(1, 0))[0] == 2
    with pytest.raises(TypeError, match="device"):
        pickle.dumps(ours)
    # The device reports bad data only when somebody waits for it.
    rt.call("aten::index_select", ours, 0, rt.call("aten::full", [1], 5, device="ext"))
    export(ours, stream=-1)
    with pytest.raises(opmux.KernelError):
        export(ours)
