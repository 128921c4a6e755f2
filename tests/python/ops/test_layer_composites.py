"""What OpInfo and the suite's small cases do not reach in the composites of layers and signals."""

import itertools
import math

import pytest
import torch
from differential import DifferentialTester
from torch import nn
from torch.nn import functional

import opmux


@pytest.fixture
def tester(runtime):
    """Every call in the test is compared with PyTorch's."""
    tester = DifferentialTester(runtime)
    with torch.inference_mode(), tester:
        yield tester
    assert tester.counts["calls"] > 0
    assert not tester.mismatches, tester.report()


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_resizing_picks_pytorchs_pixels(mode, tester):
    for size, wanted in itertools.product([*range(1, 24), 100, 333], [*range(1, 24), 41, 1000]):
        functional.interpolate(torch.arange(float(size)).view(1, 1, -1), size=wanted, mode=mode)
    for scale in 0.7, 1.19, 2.19, 3:
        functional.interpolate(torch.randn(1, 2, 5, 5, 5), scale_factor=scale, mode=mode)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_bicubic_resizing_of_a_photo(dtype, antialias, tester):
    image = torch.randint(256, (1, 3, 97, 130)).to(dtype)
    image = image if dtype == torch.uint8 else image / 255
    for size in (32, 48), (97, 64), (150, 131):
        functional.interpolate(image, size=size, mode="bicubic", antialias=antialias)


def test_a_running_product_overflows_only_where_pytorchs_does(tester):
    torch.tensor([0.0] + [1e30] * 40).cumprod(0)
    torch.tensor([1e-300, 1e300, 1e300, 1e-300], dtype=torch.float64).cumprod(0)
    torch.tensor([2.0, math.inf, -0.5, 0, 3]).cumprod(0)
    (1 + torch.randn(5000) / 100).cumprod(0)


def test_nan_and_infinity_in_ranks_and_scans(tester):
    x = torch.tensor([[1, math.nan, 3, math.nan, 3], [-math.inf, -math.inf, 2, math.inf, math.inf]])
    for function in torch.cummax, torch.cummin, torch.logcumsumexp, torch.median, torch.nanmedian:
        function(x, 1)
    functional.adaptive_max_pool1d(x, 2, return_indices=True)
    torch.ops.aten._safe_softmax(x[:, :2], 1)


def test_a_spectrogram_can_be_inverted(tester):
    audio, window = torch.randn(2, 400), torch.hann_window(48)
    spectrum = torch.stft(audio, 64, 12, 48, window, return_complex=True)
    torch.istft(spectrum, 64, 12, 48, window, length=400)


def test_instance_norm_updates_its_running_statistics(runtime):
    x = torch.randn(3, 2, 9)
    ours, theirs = ([torch.zeros(2), torch.ones(2)] for _ in range(2))
    runtime.call("aten::instance_norm", x, None, None, *ours, True, 0.1, 1e-5, False)
    functional.instance_norm(x, *theirs)
    torch.testing.assert_close(ours, theirs)


def test_a_16_bit_lstm_is_as_close_to_the_truth_as_pytorchs(runtime):
    torch.manual_seed(0)
    layer, x = nn.LSTM(8, 8).bfloat16().requires_grad_(False), torch.randn(20, 2, 8).bfloat16()
    state = [torch.zeros(1, 2, 8, dtype=torch.bfloat16)] * 2
    options = True, 1, 0.0, False, False, False
    ours = runtime.call("aten::lstm.input", x, state, list(layer.parameters()), *options)[0]
    with torch.backends.mkldnn.flags(enabled=False):
        theirs = layer(x)[0]
    truth = layer.double()(x.double())[0]
    assert (torch.from_dlpack(ours) - truth).norm() <= (theirs - truth).norm()


def test_random_integers_reach_every_bit_of_the_widest_range(runtime):
    low, high = -(2**63), 2**63 - 1
    drawn = torch.from_dlpack(runtime.call("aten::randint.low", low, high, [4000]))
    shares = ((drawn[:, None] >> torch.arange(64)) & 1).double().mean(0)
    assert (shares - 0.5).abs().max() < 0.06


def test_a_generator_is_refused(runtime):
    with pytest.raises(opmux.UsageError, match="generator"):
        runtime.call("aten::bernoulli", torch.rand(3), generator=7)
