"""Eager PyTorch code under opmux.torch.Mode."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

import opmux


def on_both(runtime, function):
    """Results under the mode, which may not fall back, must be PyTorch's."""
    expected = function()
    with opmux.torch.Mode(runtime):
        actual = function()
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def small_convnet():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(
            nn.Conv2d(8, 8, 3, groups=4),
            nn.GroupNorm(2, 8),
            nn.Hardswish(),
            nn.AvgPool2d(2, 1),
        ),
        *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.LayerNorm(32), nn.Linear(32, 5)),
    )


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_convnet(runtime, context):
    model, x = small_convnet().eval(), torch.randn(2, 3, 12, 12)
    with context():
        on_both(runtime, lambda: model(x))


def test_training_step(runtime):
    model, x, labels = small_convnet(), torch.randn(4, 3, 12, 12), torch.tensor([0, 3, 1, 4])
    models = [model, copy.deepcopy(model)]

    def step():
        own = models.pop()
        nn.functional.cross_entropy(own(x), labels).backward()
        return [weight.grad for weight in own.parameters()], list(own.buffers())

    on_both(runtime, step)


@pytest.mark.parametrize("kind", ["bert", "gpt2", "llama"])
@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_transformers(runtime, kind, context):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, intermediate_size=48, **sizes)
    model = transformers.AutoModel.from_config(config).eval()
    tokens, mask = torch.randint(3, 99, (2, 7)), torch.tensor([[1] * 7, [1] * 4 + [0] * 3])
    with context():
        on_both(runtime, lambda: model(tokens, attention_mask=mask).last_hidden_state)


def test_views_and_mutation(runtime):
    def program():
        base = torch.arange(24.0).reshape(2, 3, 4)
        row = base[1].t()
        row += 100
        base[0, :, ::2] = torch.tensor([-1.0, -2.0])
        base[base > 120] = 0
        base[0, 0].zero_()
        row.unsqueeze_(0)
        grown = torch.ones(2)
        grown.resize_(5).fill_(3)
        out = torch.empty(0)
        torch.add(base, 1, out=out)
        values, indices = torch.empty(0), torch.empty(0, dtype=torch.long)
        torch.max(base, 1, out=(values, indices))
        return (
            base,
            row,
            grown,
            out,
            values,
            indices,
            base.as_strided((2,), (5,), 3),
            base.sum().item(),
        )

    on_both(runtime, program)


def test_the_ops_really_run_on_opmux(test_plugins, tmp_path):
    (tmp_path / "c.toml").write_text("[plugins.scripted.options]\nmode = 'counts_preparations'")
    rt = opmux.Runtime(config=tmp_path / "c.toml", plugins=[test_plugins / "scripted.so"])
    x = torch.zeros(2)
    with opmux.torch.Mode(rt):
        result = torch.relu(x)
    assert result.tolist() == [1, 1]


def test_random_ops_draw_from_the_runtime():
    def draw(seed):
        with opmux.torch.Mode(opmux.Runtime(seed=seed)):
            return nn.functional.dropout(nn.Linear(9, 9).weight + torch.randn(9), 0.5)

    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(1), draw(2))


def test_seeding_the_runtime_restarts_a_modes_random_numbers():
    runtime, pairs = opmux.Runtime(), []
    with opmux.torch.Mode(runtime):
        for seed in 1, 2, 1:
            runtime.seed(seed)
            pairs.append([torch.rand(4), torch.rand(4)])
    draws = [[tensor.tolist() for tensor in pair] for pair in pairs]
    assert draws[0] == draws[2] != draws[1]
    assert draws[0][0] != draws[0][1]


def test_what_is_lacking_raises_or_is_counted(runtime):
    x, bessel = torch.eye(3) * 2, torch.special.bessel_j0
    with pytest.raises(opmux.UnsupportedError, match="fallback=True"), opmux.torch.Mode(runtime):
        bessel(x)
    with opmux.torch.Mode(runtime, fallback=True) as mode:
        result = bessel(x + 1) + bessel(x + 2)
    torch.testing.assert_close(result, bessel(x + 1) + bessel(x + 2))
    assert mode.fallbacks == {"aten::special_bessel_j0": 2}


def test_a_rejected_call_is_no_fallback(runtime):
    with pytest.raises(opmux.InvalidArgumentError), opmux.torch.Mode(runtime, fallback=True):
        torch.ones(2, 3) @ torch.ones(2, 3)


def test_checkpointing_repeats_the_same_dropout(runtime):
    x = torch.ones(64, requires_grad=True)
    with opmux.torch.Mode(runtime):
        y = checkpoint(nn.functional.dropout, x, use_reentrant=False)
        y.sum().backward()
        assert not torch.equal(y, nn.functional.dropout(x))
    assert torch.equal(x.grad, y)


def test_another_default_dtype_is_refused(runtime):
    torch.set_default_dtype(torch.float64)
    try:
        with (
            pytest.raises(opmux.UnsupportedError, match="default dtype"),
            opmux.torch.Mode(runtime),
        ):
            torch.ones(2)
    finally:
        torch.set_default_dtype(torch.float32)


def test_views_follow_a_resized_result(runtime):
    def program():
        base = torch.arange(4.0) + 1
        view = base.view(2, 2)
        base.resize_(8).fill_(7)
        return view

    on_both(runtime, program)


def test_random_fills_keep_their_bounds(runtime):
    with opmux.torch.Mode(runtime):
        x = torch.empty(10000, dtype=torch.bfloat16).uniform_(1, 2)
        for fill in (lambda: x.uniform_(2, 1), lambda: x.normal_(0, -1), lambda: x.bernoulli_(2.0)):
            with pytest.raises(opmux.InvalidArgumentError):
                fill()
    assert 1 <= x.min() < x.max() < 2


def test_optimizers_step(runtime):
    def program():
        weight = nn.Parameter(torch.ones(3))
        optimizer = torch.optim.Adam([weight], lr=0.1)
        (weight * torch.arange(3.0)).sum().backward()
        optimizer.step()
        return copy.deepcopy(weight.detach())

    on_both(runtime, program)
