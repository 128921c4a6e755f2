"""The random ops: their generator, their statistics, and what their numbers depend on."""

import itertools
import math
from collections import Counter

import pytest
import torch
from random_tensors import FLOATS

import opmux

COUNT = 200_000
WORD = 2**32 - 1
ONES = torch.ones(300, 301)
# Equal scores and one-hot values: the result is the attention weights.
ATTENTION = torch.zeros(4, 50, 2), torch.zeros(4, 100, 2), torch.eye(100).expand(4, 100, 100)
CALLS = {
    "rand": ([300, 301],),
    "randn": ([300, 301],),
    "randperm": (90_000,),
    "native_dropout": (ONES, 0.5, True),
    "dropout": (ONES, 0.5, True),
    "scaled_dot_product_attention": (*ATTENTION, None, 0.25),
}


def fresh(seed=0, threads=2):
    return opmux.Runtime(backends=["portable"], seed=seed, threads=threads)


def draw(runtime, name, *args, **kwargs):
    result = runtime.call(f"aten::{name}", *(args or CALLS[name]), **kwargs)
    return torch.from_dlpack(result[0] if isinstance(result, tuple) else result)


def philox(counter, key):
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = (
            *((second >> 32) ^ counter[1] ^ key[0], second & WORD),
            *((first >> 32) ^ counter[3] ^ key[1], first & WORD),
        )
        key = ((key[0] + 0x9E3779B9) & WORD, (key[1] + 0xBB67AE85) & WORD)
    return counter


def assert_share(hits, probability):
    """Within five standard deviations."""
    deviation = math.sqrt(probability * (1 - probability) / hits.numel())
    assert abs(hits.double().mean() - probability) <= 5 * deviation


def test_the_generator_is_philox():
    # The known answers that were published with the algorithm.
    assert philox((0,) * 4, (0,) * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox((WORD,) * 4, (WORD,) * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    pi = (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0)
    assert philox(*pi) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)
    for key in ((0, 0), (WORD, WORD), pi[1]):
        runtime = fresh(seed=key[1] << 32 | key[0])
        for offset in range(3):
            words = [philox((index, 0, offset, 0), key) for index in range(5)]
            expected = [((high << 32 | low) >> 11) / 2**53 for low, high, *_ in words]
            assert draw(runtime, "rand", [5], dtype="float64").tolist() == expected


@pytest.mark.parametrize("dtype", FLOATS)
def test_rand_is_uniform_and_below_one(dtype):
    numbers = draw(fresh(), "rand", [COUNT], dtype=dtype)
    assert 0 <= numbers.min() <= numbers.max() < 1
    for sixteenths in range(1, 16):
        assert_share(numbers < sixteenths / 16, sixteenths / 16)
    assert_share((numbers[::2] < 0.5) == (numbers[1::2] < 0.5), 0.5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_randn_is_normal(dtype):
    numbers = draw(fresh(), "randn", [COUNT], dtype=dtype).double()
    assert abs(numbers.mean()) < 5 / math.sqrt(COUNT)
    assert abs(numbers.var() - 1) < 5 * math.sqrt(2 / COUNT)
    for bound in (-3.5, -2, -1, 0, 0.5, 1.5, 3):
        assert_share(numbers < bound, math.erfc(-bound / math.sqrt(2)) / 2)
    assert_share(numbers[::2] * numbers[1::2] > 0, 0.5)


def test_every_permutation_is_as_likely():
    runtime = fresh()
    seen = Counter(tuple(draw(runtime, "randperm", 4).tolist()) for _ in range(4800))
    assert set(seen) == set(itertools.permutations(range(4)))
    assert all(abs(count - 200) < 5 * math.sqrt(200) for count in seen.values())


@pytest.mark.parametrize("p", [0.01, 0.3, 0.9])
def test_dropout_drops_its_share_and_scales_the_rest(p):
    runtime = fresh()
    values = torch.arange(1.0, COUNT + 1, dtype=torch.float64)
    result, mask = map(torch.from_dlpack, runtime.call("aten::native_dropout", values, p, True))
    assert_share(~mask, p)
    torch.testing.assert_close(result, values * mask / (1 - p))
    runtime.seed(0)
    assert torch.equal(draw(runtime, "dropout", values, p, True), result)
    runtime.seed(0)
    runtime.call("aten::dropout_", values, p, True)
    assert torch.equal(values, result)


def test_attention_drops_each_weight_by_itself():
    weights = draw(fresh(), "scaled_dot_product_attention")
    kept = weights != 0
    assert_share(~kept, 0.25)
    torch.testing.assert_close(weights, kept / 100 / 0.75)
    assert len(kept.reshape(-1, 100).unique(dim=0)) == 200


@pytest.mark.parametrize("name", CALLS)
def test_the_seed_and_the_calls_so_far_decide(name):
    runtime = fresh(seed=7)
    first, second = draw(runtime, name), draw(runtime, name)
    assert not torch.equal(first, second)
    assert torch.equal(draw(fresh(seed=7), name), first)
    assert not torch.equal(draw(fresh(seed=8), name), first)
    runtime.seed(7)
    assert torch.equal(draw(runtime, name), first)
    assert torch.equal(draw(runtime, name), second)


@pytest.mark.parametrize("name", CALLS)
def test_threads_and_strides_change_nothing(name):
    expected = draw(fresh(threads=1), name)
    for threads in (2, 3):
        assert torch.equal(draw(fresh(threads=threads), name), expected)
    reverse = list(reversed(range(expected.dim())))
    out = torch.empty([*expected.permute(reverse).shape, 2], dtype=expected.dtype)
    out = out[..., 0].permute(reverse)
    mask = torch.empty(expected.shape, dtype=torch.bool)
    draw(fresh(), name, out=(out, mask) if name == "native_dropout" else out)
    assert torch.equal(out, expected)


def test_the_out_forms_have_pytorchs_names():
    for name, size, dtype in [
        ("rand", [5], "float64"),
        ("randn", [5], "float16"),
        ("randperm", 5, "int32"),
    ]:
        out = torch.empty(5, dtype=getattr(torch, dtype))
        fresh().call(f"aten::{name}.out", size, out=out)
        assert out.tolist() == fresh().call(f"aten::{name}", size, dtype=dtype).tolist()


def noisy(x):
    return torch.nn.functional.dropout(x, 0.5) + torch.rand(x.shape)


def under_mode(x):
    with opmux.torch.Mode():
        return noisy(x)


@pytest.mark.parametrize("way", ["compiled", "under Mode"])
def test_pytorchs_seed_decides(way):
    function = (
        torch.compile(noisy, backend=opmux.torch.backend) if way == "compiled" else under_mode
    )

    def two_draws(seed):
        torch.manual_seed(seed)
        return [function(torch.ones(32)).tolist() for _ in range(2)]

    first, second = two_draws(1)
    assert first != second
    assert two_draws(2)[0] != first
    assert two_draws(1) == [first, second]


def test_a_graph_that_drops_nothing_leaves_pytorchs_generator_alone():
    def attend(x):
        x = torch.nn.functional.dropout(x, 0.5, training=False)
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    before = torch.get_rng_state()
    torch.compile(attend, backend=opmux.torch.backend)(torch.ones(1, 2, 3))
    assert torch.equal(torch.get_rng_state(), before)
