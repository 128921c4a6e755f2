"""The planner's rewrites: that they happen, and never where they would change a result."""

import math

import pytest
import torch
from command import report
from plans import Model, calls, export, routed
from torch import nn
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

ATTENTION = "aten::scaled_dot_product_attention"
SOFTMAX_ATTENTION = "opmux::softmax_attention"
BATCH_NORM = "aten::_native_batch_norm_legit_no_training"
ROTARY = "opmux::rotary_embedding"


def norm(channels):
    layer = nn.BatchNorm2d(channels)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    return layer


def residual_block(m, x):
    y = m.first_norm(m.first(functional.pad(x, (1, 1, 2, 2)))).relu_()
    y = m.second_norm(m.second(y))
    y += x
    return y.relu().view(1, -1)


def block():
    convolutions = {"first": nn.Conv2d(8, 8, (5, 3)), "second": nn.Conv2d(8, 8, 1, bias=False)}
    return Model(residual_block, first_norm=norm(8), second_norm=norm(8), **convolutions)


@pytest.mark.parametrize("decompose", [False, True])
def test_a_residual_block_is_two_calls(decompose):
    expected = export(block(), torch.randn(1, 8, 6, 7), decompose=decompose)
    ops = calls(expected)
    assert ops["opmux::fused_convolution"] == 2
    assert not {BATCH_NORM, "aten::constant_pad_nd", "aten::relu", "aten::add.Tensor"} & set(ops)
    assert calls(expected, "--no-optimize")[BATCH_NORM] == 2


def test_a_plugin_or_a_route_keeps_the_op_that_it_has(test_plugins):
    expected = export(block(), torch.randn(1, 8, 6, 7))
    assert calls(expected, "--load", test_plugins / "scripted.so")["aten::relu", "scripted"] == 2
    assert calls(expected, *routed(BATCH_NORM, "portable"))[BATCH_NORM, "portable"] == 2
    assert calls(expected, *routed("aten::add", "portable"))["aten::add.Tensor", "portable"] == 1
    assert (
        calls(expected, *routed("aten::conv2d", "portable"))["aten::convolution", "portable"] == 2
    )


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@pytest.mark.parametrize(("padding", "kernel"), [("valid", 2), ("same", 3), ("same", (4, 3))])
def test_a_convolution_with_a_named_padding_is_fused(padding, kernel):
    conv = nn.Conv2d(2, 3, kernel, padding=padding, dilation=(1, 2))
    ops = calls(export(nn.Sequential(conv, norm(3), nn.ReLU()), torch.randn(2, 2, 7, 6)))
    assert (ops["opmux::fused_convolution"], ops[BATCH_NORM]) == (1, 0)


def test_a_convolution_with_another_use_keeps_its_batch_norm():
    model = Model(lambda m, x: (m.norm(y := m.conv(x)), y), conv=nn.Conv2d(2, 3, 1), norm=norm(3))
    assert calls(export(model, torch.randn(2, 2, 3, 3)))[BATCH_NORM] == 1


@pytest.mark.parametrize("decompose", [False, True])
def test_a_linear_layer_takes_its_activation_and_residual(decompose):
    model = Model(
        lambda m, x: x + m.down(functional.gelu(m.up(x))),
        up=nn.Linear(8, 32),
        down=nn.Linear(32, 8),
    )
    ops = calls(export(model, torch.randn(2, 5, 8), decompose=decompose))
    assert [op for op in ops if isinstance(op, str)] == ["opmux::fused_linear"]


@pytest.mark.parametrize("batch", [None, torch.export.Dim.AUTO])
def test_products_with_one_matrix_are_linear_layers(batch):
    def layers(m, x):
        # A linear layer is decomposed into a bmm, since this input is not contiguous.
        y = m.linear(x.transpose(1, 2)) + x
        return y, (x @ m.matrix + m.linear.bias).relu(), m.linear(x) + m.linear.bias

    model = Model(layers, linear=nn.Linear(4, 4), matrix=nn.Parameter(torch.randn(4, 4)))
    x = torch.randn(3, 4, 4)
    expected = export(model, x)
    assert calls(expected)["opmux::fused_linear"] == 2
    program = torch.export.export(model, (x,), dynamic_shapes=(({0: batch},),)).run_decompositions()
    assert "bmm" in str(program.graph)
    torch.export.save(program, "model.pt2")
    ops = calls(expected)
    assert (ops["opmux::fused_linear"], ops["aten::bmm"]) == (2, 0)
    # A second bias is a step of an expression, which only a result that may be large takes in.
    second_bias = ops["aten::add.Tensor"], ops["opmux::linear_elementwise"]
    assert second_bias == ((1, 0) if batch is None else (0, 1))


SLOPE = math.sqrt(2 / math.pi)


@pytest.mark.parametrize(
    ("formula", "op"),
    [
        (lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))), "aten::gelu"),
        (lambda x: 0.5 * x * (1 + torch.tanh(SLOPE * (x + 0.044715 * x**3))), "aten::gelu"),
        (lambda x: x * (torch.tanh(x * SLOPE * (1 + 0.044715 * x * x)) + 1) / 2, "aten::gelu"),
        (lambda x: torch.sigmoid(x) * x, "aten::silu"),
        (lambda x: x[0] * (x * torch.rsqrt(x.pow(2).mean(-1, True) + 0.1)), "opmux::rms_norm"),
        (lambda x: x * 0.5 * (1 + torch.erf(x / 1.4)), None),
        (lambda x: x * 0.5 * (1 + torch.erf(x.t() / math.sqrt(2))), None),
        (lambda x: x * 0.5 * torch.add(torch.erf(x / math.sqrt(2)), 1, alpha=2), None),
        (lambda x: torch.sigmoid(1.702 * x) * x, None),
        (lambda x: x * torch.rsqrt(x.pow(2).mean(0, True) + 0.1), None),
        (lambda x: x * torch.rsqrt(x.pow(2).mean(-1) + 0.1), None),
    ],
)
def test_a_formula_is_recognised_and_its_lookalike_is_not(formula, op):
    ops = calls(export(Model(lambda _, x: formula(x)), torch.randn(6, 6) * 3))
    assert {"aten::gelu", "aten::silu", "opmux::rms_norm"} & set(ops) == ({op} if op else set())
    assert op is None or ops.total() == 2


def heads():
    return [torch.randn(2, 4, 5, 8) for _ in range(3)]


def mask_with_an_empty_row():
    mask = torch.zeros(5, 5).masked_fill(torch.rand(5, 5) < 0.3, -torch.inf)
    mask[2] = -torch.inf
    return mask


def test_decomposed_attention_is_whole_again_and_a_masked_row_is_zero():
    model = Model(lambda _, *inputs: functional.scaled_dot_product_attention(*inputs))
    expected = export(model, *heads(), mask_with_an_empty_row(), decompose=True)
    assert not expected[0][:, :, 2].any()
    assert calls(expected)[ATTENTION] == 1
    ops = calls(expected, *routed("aten::bmm", "portable"))
    assert (ops[ATTENTION], ops["aten::bmm", "portable"]) == (0, 2)


def test_decomposed_attention_hands_its_result_on_without_a_copy():
    def attend(_, *inputs):
        result = functional.scaled_dot_product_attention(*(x.transpose(1, 2) for x in inputs))
        return result.transpose(1, 2).flatten(2).sin()

    ops = calls(export(Model(attend), *heads(), decompose=True))
    assert (ops[ATTENTION], ops["aten::_to_copy"]) == (1, 0)


@pytest.mark.parametrize("decompose", [False, True])
def test_attention_by_hand_with_shared_heads(decompose):
    def attend(_, q, k, v):
        k, v = (t[:, :, None].expand(2, 2, 2, 5, 8).reshape(2, 4, 5, 8) for t in (k, v))
        causal = torch.ones(5, 5).tril().log()
        return (q @ k.transpose(-1, -2) / 3 + causal).softmax(-1) @ v

    inputs = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 8)
    ops = calls(export(Model(attend), *inputs, decompose=decompose))
    assert (ops[SOFTMAX_ATTENTION], ops["aten::_to_copy"]) == (1, 0)


def test_a_bare_softmax_over_a_masked_row_stays_nan():
    model = Model(lambda _, q, k, v, mask: (q @ k.mT + mask).softmax(-1) @ v)
    expected = export(model, *heads(), mask_with_an_empty_row(), decompose=True)
    assert expected[0].isnan().any()
    assert calls(expected)[SOFTMAX_ATTENTION] == 1


def test_a_bare_softmax_spreads_what_is_masked_and_infinite_scores():
    model = Model(lambda m, q, k, v: (q @ k.transpose(2, 3) + m.mask).softmax(-1) @ v)
    model.register_buffer("mask", torch.full((5, 5), -torch.inf).triu(1))
    q, k, v = heads()
    q[0, 0, 1, 0], k[0, 1, 4, 0], v[0, 2, 4, 0] = -torch.inf, torch.nan, torch.nan
    expected = export(model, q, k.abs(), v)
    assert expected[0][0, :3, 1, 0].isnan().all()
    assert calls(expected)[SOFTMAX_ATTENTION] == 1


@pytest.mark.parametrize(
    ("scores", "fusions"),
    [
        (lambda q, k, mask: (q / 2) @ (k * -3) / 5 + mask, 1),
        (lambda q, k, mask: (q * 1e25 * 0) @ (k * 1e25), 1),
        (lambda q, k, mask: (q * 1e25) @ (k * 1e25) * 1e-30 * 1e-20, 0),
        (lambda q, k, mask: q @ k / 0, 0),
        (lambda q, k, mask: (q @ k + mask) / 7, 0),
    ],
)
def test_a_scale_is_folded_only_where_it_changes_nothing(scores, fusions):
    model = Model(lambda _, q, k, v, mask: scores(q, k.transpose(2, 3), mask).softmax(-1) @ v)
    assert calls(export(model, *heads(), torch.randn(5, 5)))[SOFTMAX_ATTENTION] == fusions


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("decompose", [False, True])
def test_attention_reads_repeated_heads_where_they_lie(decompose, dtype):
    def attend(_, q, k, v, mask):
        k, v = (t[:, :, None, :, :].expand(1, 2, 3, 9, 8).reshape(1, 6, 9, 8) for t in (k, v))
        return functional.scaled_dot_product_attention(q, k, v, mask)

    inputs = [torch.rand(1, *shape, 8).to(dtype) for shape in ((6, 2), (2, 9), (2, 9))]
    mask = torch.ones(1, 1, 2, 9, dtype=torch.bool).tril(3)
    ops = calls(export(Model(attend), *inputs, mask, decompose=decompose))
    assert ops[ATTENTION] == 1
    # The decomposition copies its result into another layout.
    assert ops["aten::_to_copy"] <= int(decompose)


def test_constants_are_folded_but_random_numbers_are_not():
    model = Model(lambda _, x: x + torch.arange(4.0).cos() + 0 * torch.rand(4))
    ops = calls(export(model, torch.ones(4)))
    assert (ops["aten::cos"], ops["aten::rand"]) == (0, 1)


@pytest.mark.parametrize("decompose", [False, True])
def test_as_strided_and_writes_through_views_see_pytorchs_layout(decompose):
    def look(m, x):
        y = m.b(m.a(x).relu())
        z = m.a(m.b(x))
        z.view(-1)[::3].mul_(2)
        return y.as_strided((4, 5), (7, 2), 3) + 1, z

    model = Model(look, a=nn.Conv2d(4, 4, 3, padding=1), b=nn.Conv2d(4, 4, 1))
    assert calls(export(model, torch.randn(1, 4, 5, 5), decompose=decompose))["aten::relu"] == 1


def test_outputs_have_pytorchs_strides_and_are_the_callers_own(runtime):
    def give(m, x):
        m.total.add_(1)
        y = m.conv(m.conv(x))
        return y, y.permute(0, 2, 3, 1), m.conv.bias, m.total, x.clone()

    model = Model(give, conv=nn.Conv2d(3, 3, 1))
    model.register_buffer("total", torch.zeros(2))
    x = torch.randn(1, 3, 4, 4)
    expected = [tensor.clone() for tensor in export(model, x)]
    program = runtime.load("model.pt2")
    for step in range(2):
        expected[3] = torch.full((2,), step + 1.0)
        outputs = [torch.from_dlpack(output) for output in program(x)]
        torch.testing.assert_close(outputs, expected, check_stride=True)
        for output in outputs:
            output.fill_(9)


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, x: x[:, 0].squeeze().reshape(-1, 3).softmax(0),
        lambda m, x: m.linear(x[:, 0].squeeze(0)) + x[:, 1],
        lambda m, x: x[:, 0].sum(-1).squeeze().sin() + x[:, 0, 0],
        lambda m, x: x[:2].expand(2, 3, 3).sum(0),
    ],
)
def test_a_batch_of_one_where_the_export_assumed_more(runtime, formula):
    model = Model(formula, linear=nn.Linear(3, 3))
    shapes = (({0: torch.export.Dim.DYNAMIC},),)
    exported = torch.export.export(model, (torch.ones(4, 3, 3),), dynamic_shapes=shapes)
    torch.export.save(exported, "model.pt2")
    x = torch.randn(1, 3, 3)
    torch.testing.assert_close(torch.from_dlpack(runtime.load("model.pt2")(x)[0]), model(x))


def test_an_example_that_is_a_slice_and_a_view_by_another_tensor():
    def look(m, x, y):
        return m.linear(x).view(2, 8).relu_(), m.conv(m.conv(y)).view_as(x)

    model = Model(look, linear=nn.Linear(4, 4), conv=nn.Conv2d(4, 4, 1))
    assert calls(export(model, torch.randn(6, 4)[2:], torch.randn(1, 4, 2, 2)))["aten::relu"] == 1


def test_a_16_bit_mask_that_rounds_the_scores_away_is_not_fused():
    model = Model(lambda m, q, k, v: (q @ k.transpose(2, 3) + m.mask).softmax(-1) @ v)
    model.register_buffer("mask", torch.full((5, 5), torch.finfo(torch.half).min).half())
    inputs = [(tensor / 4).half() for tensor in heads()]
    assert calls(export(model, *inputs))[SOFTMAX_ATTENTION] == 0


def test_the_as_strided_after_a_channels_last_pool_hinders_nothing():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), norm(4), nn.AdaptiveAvgPool2d(1))
    image = torch.randn(2, 4, 5, 5).contiguous(memory_format=torch.channels_last)
    assert calls(export(model, image, decompose=True))[BATCH_NORM] == 0


def rotated_halves(x):
    return torch.cat([-x[..., 4:], x[..., :4]], -1)


def rotated_chunks(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def rotated_neighbours(x):
    return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)


@pytest.mark.parametrize("decompose", [False, True])
def test_rotary_embeddings_are_recognised_and_their_lookalikes_are_not(decompose):
    def turn(_, x, cos, sin):
        x = x.transpose(1, 2)
        lookalikes = [
            torch.cat([x[..., 4:], -x[..., :4]], -1),
            torch.cat([-x[..., :4], x[..., 4:]], -1),
            torch.cat([-x[..., 3:7], x[..., :4]], -1),
            torch.cat([-x[..., 1::2], x[..., ::2]], -1),
            torch.stack([-x[..., 4:], x[..., :4]], -1).flatten(-2),
            torch.stack([-x[..., 1::2], x[..., ::2]], -2).flatten(-2),
            rotated_halves(x * 2),
        ]
        return (
            x * cos + rotated_halves(x) * sin,
            sin * rotated_chunks(x) + cos * x,
            x * cos + rotated_neighbours(x) * sin,
            torch.add(x * cos, rotated_halves(x) * sin, alpha=2),
            *(x * cos + rotated * sin for rotated in lookalikes),
        )

    inputs = torch.randn(2, 5, 3, 8), torch.randn(2, 1, 5, 8), torch.randn(5, 8)
    expected = export(Model(turn), *inputs, decompose=decompose)
    assert calls(expected)[ROTARY] == 3
    assert calls(expected, *routed("aten::neg", "portable"))[ROTARY] == 0


def normalized(x):
    wide = x.float()
    return wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)


@pytest.mark.parametrize("decompose", [False, True])
def test_16_bit_norms_and_activations_need_no_casts(decompose):
    def layers(m, x):
        return (
            m.weight * normalized(x).to(x.dtype),
            (normalized(x) * (1 + m.weight.float())).type_as(x),
            (m.weight * normalized(x)).to(x.dtype),
            functional.silu(x),
        )

    model = Model(layers, weight=nn.Parameter(torch.randn(24).half()))
    ops = calls(export(model, torch.randn(3, 24).half(), decompose=decompose))
    assert (ops["opmux::rms_norm"], ops["aten::silu"], ops.total()) == (3, 1, 2 * 4)
    assert report("compare", "model.pt2", "inputs.npz")["passed"]


def test_a_cast_that_rounds_stays_beside_a_norm():
    model = Model(lambda _, x: normalized(x).half())
    ops = calls(export(model, torch.randn(3, 24).double()))
    assert (ops["opmux::rms_norm"], ops["aten::_to_copy"]) == (1, 2)


def test_equal_nodes_run_once_unless_something_could_tell():
    def repeat(_, x, n):
        before = x.cumsum(0).sum() + x.cumsum(0).amax()
        x.mul_(2)
        written = x.flip(0)
        written[0] = 7
        differences = [
            x.cumsum(0).sum() - before,
            written - x.flip(0),
            x.copysign(0.0) - x.copysign(-0.0),
            (n * 1).sign() + (n * 1.0).sign(),
        ]
        return *differences, torch.rand(9).eq(torch.rand(9)).all(), x.roll(1), x.roll(1)

    ops = calls(export(Model(repeat), torch.randn(4), torch.arange(4)))
    assert (ops["aten::cumsum"], ops["aten::flip"], ops["aten::rand"]) == (2, 2, 2)
