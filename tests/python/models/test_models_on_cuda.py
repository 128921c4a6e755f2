"""Language models, static int8 models and models whose shapes depend on the data stay on the GPU.

test_models.py and test_models_export.py check the same of the models that they export.
"""

import architectures
import language_models  # in the folder that architectures puts on the path
import pytest
import torch
import transformers
from cuda_checks import SIMULATED, run_as_on_cuda
from model_checks import Function, assert_matches, eager, exported
from quantized_models import LINEAR, by_pt2e, quantizer, run

import opmux


@pytest.mark.parametrize("precision", language_models.PRECISIONS)
def test_a_language_model_in_each_precision(precision, runtime, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 99}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = architectures.benchmark_models.random_model(transformers.LlamaForCausalLM, **sizes)
    kind = language_models.PRECISIONS[precision]
    if kind.is_quantized:
        language_models.quantize(model, precision)
    else:
        model.to(getattr(torch, precision))
    path = tmp_path / "chat.pt2"
    opmux.torch.export_causal_lm(model.eval(), path, max_length=48)
    calls = [(part,) for part in torch.randint(99, (1, 23)).split([20, 1, 1, 1], dim=1)]
    on_cpu = runtime.load(path)
    expected = [torch.from_dlpack(on_cpu(*inputs).logits) for inputs in calls]
    # A value on a step of int8 or bfloat16 may round either way.
    has_steps = kind.has_int8_inputs or kind.weight_bits == 16
    assert_matches(run_as_on_cuda(path, *calls), expected, 4 / 255 if has_steps else 1e-4)
    if kind.is_quantized:
        _, calls = run(path, [[5]], flags=["--load", SIMULATED, "--device", "ext"])
        assert calls[LINEAR] == sum(isinstance(x, torch.nn.Linear) for x in model.modules())


@pytest.mark.parametrize(("name", "chosen"), [("resnet50", "x86"), ("mobilenetv2", "xnnpack")])
def test_static_int8_models(name, chosen, tmp_path):
    case = architectures.build(name)
    if name == "mobilenetv2":  # two blocks have each kind of layer, and quantise in seconds
        body = case.model.model.mobilenet_v2
        body.layer, body.conv_1x1 = body.layer[:2], torch.nn.Identity()
        width = body.layer[-1].reduce_1x1.convolution.out_channels
        case.model.model.classifier = torch.nn.Linear(width, 10)
    model = by_pt2e(case.model, *case.args, quantizer(chosen))
    path = exported(model, case.args, tmp_path)
    assert_matches(run_as_on_cuda(path, case.args), eager(model, *case.args), 2 / 255)


def route_to_experts(self, tokens):
    """Each of four experts gets only the tokens that chose it."""
    weights, chosen = self.linear(tokens).softmax(-1).topk(2)
    mixed = torch.zeros_like(tokens)
    for expert in range(4):
        rows, ranks = torch.where(chosen == expert)
        results = self.linear(tokens[rows] + expert).relu() * weights[rows, ranks, None]
        mixed = mixed.index_add(0, rows, results)
    return mixed


def keep_detections(self, boxes):
    scores, labels = self.linear(boxes).sigmoid().max(-1)
    is_kept = scores > 0.7
    return boxes[is_kept], scores.masked_select(is_kept), boxes.repeat_interleave(labels, dim=0)


@pytest.mark.parametrize("function", [route_to_experts, keep_detections])
def test_shapes_that_depend_on_the_data(function, tmp_path):
    model = Function(function)
    # With the zeros, two experts get no token, and no detection is kept.
    calls = [(torch.randn(37, 4) * scale,) for scale in (1, 3, 0, 2, 1)]
    path = exported(model, calls[0], tmp_path)
    assert_matches(run_as_on_cuda(path, *calls), [eager(model, *inputs) for inputs in calls])


def test_a_model_that_needs_an_op_that_cuda_lacks_is_noticed(tmp_path):
    def spread(self, x):
        return torch.ops.aten._adaptive_avg_pool2d_backward(self.linear(x), x)

    x = torch.randn(1, 2, 4)
    path = exported(Function(spread), (x,), tmp_path)
    with pytest.raises(opmux.Error, match="_adaptive_avg_pool2d_backward") as raised:
        run_as_on_cuda(path, (x,))
    assert "addmm" not in str(raised.value)
