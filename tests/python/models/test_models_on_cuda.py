"""The benchmarks' language models and static int8 models stay on the GPU.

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


def test_a_model_that_needs_an_op_that_cuda_lacks_is_noticed(tmp_path):
    x = torch.randn(2, 4)
    path = exported(Function(lambda self, x: torch.fft.rfft(self.linear(x))), (x,), tmp_path)
    with pytest.raises(opmux.Error, match="_fft_r2c") as raised:
        run_as_on_cuda(path, (x,))
    assert "addmm" not in str(raised.value)
