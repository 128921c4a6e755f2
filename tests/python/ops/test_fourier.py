"""simd's Fourier transforms against NumPy's, in double precision.

The suite's bound is a worst case, which grows with the length. These tests hold the root mean
square of the error to a few epsilons, so they also find a twiddle that is slightly off.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from simd_runtimes import own_result

import opmux

# Every radix, smooth lengths that waste lanes, primes, twice a prime, and lengths for threads.
LENGTHS = (*range(1, 19), 45, 56, 88, 127, 131, 254, 262, 400, 1009, 1331, 2048, 3721, 20011, 2**15)


def run(rt, op, *args):
    return np.from_dlpack(own_result(rt, f"aten::{op}", *args))


def noise(shape, dtype):
    parts = np.random.default_rng(shape).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def assert_accurate(got, wanted):
    assert got.shape == wanted.shape
    assert np.linalg.norm(got - wanted) <= 6 * np.finfo(got.dtype).eps * np.linalg.norm(wanted)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("dim", [0, 1])
def test_every_kind_is_accurate_along_rows_and_columns(simd, dtype, dim):
    for length in LENGTHS:
        # Enough short signals that float32 is not computed in float64.
        for count in (1, 19 + 512 // length) if length < 4096 else (1,):
            signals = noise((count, length) if dim else (length, count), dtype)
            reals = signals.real.copy()
            half = signals.take(range(length // 2 + 1), dim)
            for op, given, last, transform in (
                ("_fft_c2c", signals, True, np.fft.fft),
                ("_fft_c2c", signals, False, np.fft.ifft),
                ("_fft_r2c", reals, True, np.fft.rfft),
                ("_fft_r2c", reals, False, np.fft.fft),
                ("_fft_c2r", half, length, np.fft.irfft),
            ):
                wide = given.astype(np.promote_types(given.dtype, np.float64))
                wanted = transform(wide, length, dim, "ortho")
                assert_accurate(run(simd, op, given, [dim], 1, last), wanted)


def test_a_small_call_keeps_the_digits_of_small_results(simd):
    signal = noise((360,), np.float32) + np.float32(1000)
    wanted = np.fft.rfft(signal.astype(np.float64))
    np.testing.assert_allclose(run(simd, "_fft_r2c", signal, [0], 0, True), wanted, rtol=2e-7)


@pytest.mark.parametrize("length", [16, 45, 131, 2048])
def test_a_signal_gets_nothing_from_its_neighbours(simd, length):
    signals = noise((35, length), np.float32)
    clean = run(simd, "_fft_r2c", signals, [1], 0, True)
    signals[::2, 3] = np.nan
    spectra = run(simd, "_fft_r2c", signals, [1], 0, True)
    assert np.isnan(spectra[::2]).all()
    np.testing.assert_array_equal(spectra[1::2], clean[1::2])


@pytest.mark.parametrize("shape", [(1, 2**16), (2, 20011), (700, 96)])
def test_threads_change_no_result(shape):
    signals = noise(shape, np.float32)
    one, many = (
        run(opmux.Runtime(backends=["simd"], threads=threads), "_fft_r2c", signals, [0, 1], 0, True)
        for threads in (1, 3)
    )
    np.testing.assert_array_equal(one, many)


def test_callers_share_more_lengths_than_there_are_kept_plans(runtime):
    def check(length):
        signal = noise((length,), np.complex64)
        wanted = np.fft.fft(signal.astype(np.complex128))
        assert_accurate(run(runtime, "_fft_c2c", signal, [0], 0, True), wanted)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, np.random.default_rng(0).integers(1, 100, 600).tolist()))


def test_magnitudes_of_extreme_numbers(simd):
    parts = np.array([0, -0.0, 1e-44, 3e-23, 1, 2e19, 2e38, np.inf, np.nan], np.float32)
    pairs = np.stack(np.meshgrid(parts, -parts), -1)
    wanted = np.hypot(pairs[..., 0], pairs[..., 1])
    got = run(simd, "abs", pairs.view(np.complex64)[..., 0])
    np.testing.assert_allclose(got, wanted, rtol=2e-7)


def test_the_parts_of_a_product_neither_cancel_nor_overflow_on_the_way(simd):
    near = np.complex64([1 + 2**-12 + 1j] * 19)
    assert run(simd, "mul.Tensor", near, near).real.tolist() == [2**-11 + 2**-24] * 19
    huge = np.complex64([1e20 + 1e20j] * 19)
    assert run(simd, "mul.Tensor", huge, huge).tolist() == [complex(0, np.inf)] * 19
    a, b = noise((2, 1001), np.complex64)
    assert np.array_equal(run(simd, "mul.Tensor", a, b), np.complex64(np.complex128(a) * b))
