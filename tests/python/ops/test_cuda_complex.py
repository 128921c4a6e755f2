"""Fourier transforms and complex numbers on the simulated GPU, with no fallback to the host."""

from types import SimpleNamespace

import pytest
import torch
from cuda_checks import on_cpu, run_as_on_cuda, simulated_runtime
from model_checks import Function, assert_matches, eager, save


@pytest.fixture(scope="module")
def gpu():
    return simulated_runtime()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def moved(gpu, tensor):
    return gpu.call("aten::_to_copy", tensor, device="ext")


def assert_runs_on_cuda(function, x, folder):
    """The second call replays what the first has bound."""
    model, other = Function(function), torch.randn_like(x)
    found = run_as_on_cuda(save(model, (x,), folder / "model.pt2"), (x,), (other,))
    assert_matches(found, [eager(model, x), eager(model, other)], 1e-5)


def test_whispers_log_mel_spectrogram(tmp_path):
    filters = torch.rand(80, 201)

    def log_mel(_, audio):
        spectra = torch.stft(audio, 400, 160, window=torch.hann_window(400), return_complex=True)
        logarithms = (filters @ spectra[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return (torch.maximum(logarithms, logarithms.max() - 8) + 4) / 4

    assert_runs_on_cuda(log_mel, torch.randn(2, 4000), tmp_path)


def test_fourier_mixing_and_a_spectral_convolution(tmp_path):
    gains = torch.randn(13, 4, dtype=torch.complex64)
    weights = torch.randn(3, 5, 4, 2, dtype=torch.complex64)

    def block(self, x):
        x = x + torch.fft.fft2(self.linear(x)).real
        x = torch.fft.ifft2(torch.fft.fft2(x) * gains).abs()
        spectra = x.new_zeros(2, 5, 13, 3, dtype=torch.complex64)
        low = torch.fft.rfft2(x)[..., :4, :2]
        spectra[..., :4, :2] = torch.einsum("bixy,ioxy->boxy", low, weights)
        return torch.fft.irfft2(spectra, s=(13, 4))

    assert_runs_on_cuda(block, torch.randn(2, 3, 13, 4), tmp_path)


def test_a_spectrogram_is_masked_and_inverted(tmp_path):
    def enhance(_, audio):
        window = torch.hann_window(60)
        spectra = torch.stft(audio, 60, 15, window=window, return_complex=True)
        kept = torch.polar(spectra.abs().sqrt(), spectra.angle())
        return torch.istft(kept, 60, 15, window=window)

    assert_runs_on_cuda(enhance, torch.randn(2, 300), tmp_path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_transforms_are_within_a_few_epsilons_at_every_kind_of_length(dtype, gpu):
    """The suite's bound grows with the sum of the magnitudes. This one grows with their norm."""
    for length in [*range(1, 34), 49, 210, 400, 2048, 4410, 20_011]:
        x = torch.randn(length, 2, dtype=dtype.to_complex())
        wide = x.to(torch.complex128)
        for name, given, exact in [
            ("fft", x, wide),
            ("ifft", x, wide),
            ("rfft", x.real, wide.real),
            ("irfft", x, wide),
        ]:
            found = on_cpu(gpu.call(f"aten::fft_{name}", moved(gpu, given), length, 0))
            expected = getattr(torch.fft, name)(exact, length, 0)
            error = (found - expected).norm() / expected.norm()
            assert error < 8 * torch.finfo(dtype).eps, (name, length)


@pytest.mark.parametrize("length", [12, 22, 35, 101])
def test_a_real_signals_spectrum_is_exactly_symmetric(length, gpu):
    spectra = on_cpu(gpu.call("aten::_fft_r2c", moved(gpu, torch.randn(3, length)), [1], 0, False))
    assert torch.equal(spectra, spectra.flip(1).roll(1, 1).conj())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_elements_may_be_aligned_only_to_their_parts(dtype, gpu):
    parts = torch.randn(1 + 6 * 6 * 2, dtype=dtype)
    x = torch.view_as_complex(parts[1:].clone().view(6, 6, 2))
    # DLPack forgets the view's odd offset, which view_as_complex would refuse.
    shifted = gpu.call("aten::slice.Tensor", moved(gpu, parts), 0, 1)
    foreign = SimpleNamespace(
        __dlpack__=shifted.__dlpack__, __dlpack_device__=shifted.__dlpack_device__
    )
    pairs = gpu.call("aten::view", foreign, [6, 6, 2])
    given = gpu.call("aten::view_as_complex", pairs)
    mask, rows = torch.rand(6, 6) < 0.5, torch.tensor([4, 1, 4, 4, 0, 1])
    for op, args, expected in [
        ("mul.Tensor", [given], x * x),
        ("mm", [given], x @ x),
        ("sum.dim_IntList", [[0]], x.sum(0)),
        ("fft_fft2", [], torch.fft.fft2(x)),
        ("masked_scatter", [moved(gpu, mask), given], x.masked_scatter(mask, x)),
        ("index_put", [[moved(gpu, rows)], given, True], x.index_put([rows], x, True)),
    ]:
        torch.testing.assert_close(on_cpu(gpu.call(f"aten::{op}", given, *args)), expected)
