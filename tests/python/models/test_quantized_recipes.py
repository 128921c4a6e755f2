"""torchao's recipes for linear layers and embeddings: PyTorch's results, from the fused ops."""

import copy
import re
import zipfile

import pytest
import torch
from command import bash
from model_checks import assert_matches, eager, save
from quantized_models import CONVOLUTION, EMBEDDING, FORMS, LINEAR, by_pt2e, quantizer, run, save_as
from strangers import ROOT
from torch import nn
from torchao import quantization as ao
from torchao.kernel import intmm
from torchao.utils import unwrap_tensor_subclass

import opmux

ASYMMETRIC = ao.MappingType.ASYMMETRIC
ANY_LENGTH = {"dynamic_shapes": ({1: torch.export.Dim.AUTO},)}
PER_ROW = {"torchao::choose_qparams_affine": 1, "torchao::quantize_affine": 1}


def int4(group, **options):
    return ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(group), **options)


def int8_int4(group, **options):
    return ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(group), **options)


class Block(nn.Module):
    """Two layers on one input, with a bias, an activation and a residual. No rounded value is
    quantised again, so a run lands on the same steps as PyTorch does."""

    def __init__(self, width, dtype=torch.float32):
        super().__init__()
        torch.manual_seed(0)
        self.dtype = dtype
        self.gate = nn.Linear(width, 19, dtype=dtype)
        self.up = nn.Linear(width, 19, bias=False, dtype=dtype)
        self.eval()

    def forward(self, x):
        x = x.to(self.dtype)
        return (nn.functional.silu(self.gate(x)) + self.up(x)).float()


def quantized(model, config):
    ao.quantize_(model, config, lambda part, _: isinstance(part, (nn.Linear, nn.Embedding)))
    return model


def saved(form, model, x, folder, **options):
    plain = model if form == "opmux" else unwrap_tensor_subclass(copy.deepcopy(model))
    return save_as(form, plain, (x,), folder / f"{form}.pt2", **options)


# The config, the layers' width, and the kernels that quantise the input.
RECIPES = {
    "int8": (ao.Int8WeightOnlyConfig(), 37, {}),
    "int8 in groups": (ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(64)), 128, {}),
    "int4": (int4(32), 96, {}),
    "asymmetric int4": (int4(128, mapping_type=ASYMMETRIC), 256, {}),
    "float8": (ao.Float8WeightOnlyConfig(), 48, {}),
    "int8 by int4": (int8_int4(32), 96, PER_ROW),
    "int8 by int8": (ao.Int8DynamicActivationInt8WeightConfig(), 37, PER_ROW),
    "asymmetric int8 by int8": (
        ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=ASYMMETRIC),
        40,
        PER_ROW,
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_runs_as_fused_layers(recipe, form, tmp_path):
    config, width, quantizing = RECIPES[recipe]
    model = quantized(Block(width), config)
    path = saved(form, model, torch.randn(2, 5, width), tmp_path, **ANY_LENGTH)
    for length in 7, 1:
        x = torch.randn(2, length, width)
        outputs, calls = run(path, x)
        assert_matches(outputs, eager(model, x))
        assert calls == {LINEAR: 2, **quantizing}


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("recipe", ["int8", "float8", "int8 by int4", "int8 by int8"])
def test_a_recipe_in_bfloat16(recipe, form, tmp_path):
    config, width, quantizing = RECIPES[recipe]
    model, x = quantized(Block(width, torch.bfloat16), config), torch.randn(1, 3, width)
    outputs, calls = run(saved(form, model, x, tmp_path), x)
    # PyTorch rounds to 8 bits five times or more, where a fused layer does so once.
    assert_matches(outputs, eager(model, x), 5 * 2**-8)
    assert calls == {LINEAR: 2, "aten::_to_copy": 1, **quantizing}


@pytest.mark.parametrize("unsigned", [False, True])
def test_both_forms_of_the_integer_product(unsigned, tmp_path, monkeypatch):
    """torchao picks one by the processor that it exports on."""
    monkeypatch.setattr(intmm, "_cpu_is_amx_tile_supported", lambda: False)
    monkeypatch.setattr(intmm, "_cpu_is_vnni_supported", lambda: unsigned)
    model, x = quantized(Block(37), RECIPES["int8 by int8"][0]), torch.randn(3, 37)
    path = saved("plain", model, x, tmp_path)
    assert ("uint8" in str(torch.export.load(path).graph)) == unsigned
    outputs, calls = run(path, x)
    assert_matches(outputs, eager(model, x))
    assert calls == {LINEAR: 2, **PER_ROW}


@pytest.mark.parametrize(("name", "per_channel"), [("x86", True), ("xnnpack", False)])
def test_dynamic_pt2e(name, per_channel, tmp_path):
    x = torch.randn(2, 5, 37)
    model = by_pt2e(Block(37), x, quantizer(name, True, per_channel))
    for form in FORMS:
        outputs, calls = run(save_as(form, model, (x,), tmp_path / "model.pt2"), x)
        assert_matches(outputs, eager(model, x))
        assert calls == {
            LINEAR: 2,
            "quantized_decomposed::choose_qparams.tensor": 1,
            "quantized_decomposed::quantize_per_tensor.tensor": 1,
        }


@pytest.mark.parametrize("form", FORMS)
def test_an_embedding(form, tmp_path):
    model = quantized(nn.Sequential(nn.Embedding(50, 64)), int4(32, mapping_type=ASYMMETRIC))
    tokens = torch.randint(50, (2, 3))
    outputs, calls = run(saved(form, model, tokens, tmp_path), tokens)
    assert_matches(outputs, eager(model, tokens))
    # By its parts, the op first picks the rows of the values, the scales and the zero points.
    assert calls[EMBEDDING] == 1 or calls["aten::index_select"] == 3


@pytest.mark.parametrize("strict", [False, True])
def test_an_embedding_that_pytorch_cannot_export_unwrapped(strict, tmp_path):
    model = quantized(nn.Sequential(nn.Embedding(50, 37)), ao.Int8WeightOnlyConfig())
    tokens = torch.randint(50, (2, 3))
    outputs, calls = run(saved("opmux", model, tokens, tmp_path, strict=strict), tokens)
    assert_matches(outputs, eager(model, tokens))
    assert "torchao::dequantize_affine" not in calls
    torch.compiler.reset()
    assert_matches(eager(torch.compile(model, backend="opmux"), tokens), eager(model, tokens))


def test_a_decomposed_product_with_a_transposed_input(tmp_path):
    """It becomes a bmm with the weight repeated."""

    class Transposing(Block):
        def forward(self, x):
            return self.up(x.transpose(0, 1))

    model, x = quantized(Transposing(64), int4(32)), torch.randn(3, 2, 64)
    outputs, calls = run(saved("decomposed", model, x, tmp_path), x)
    assert_matches(outputs, eager(model, x))
    assert calls == {LINEAR: 1}


def bytes_of_weights(path):
    entries = zipfile.ZipFile(path).infolist()
    return sum(entry.file_size for entry in entries if "/weights/weight_" in entry.filename)


def test_export_stores_int4_in_four_bits_and_leaves_the_model_alone(tmp_path):
    model = quantized(nn.Sequential(nn.Linear(256, 64, bias=False)), int8_int4(128))
    weight, x = model[0].weight, torch.randn(2, 256)
    path = saved("opmux", model, x, tmp_path)
    assert type(model[0]) is nn.Linear
    assert list(model.state_dict()) == ["0.weight"]
    assert model[0].weight is weight
    # Each group has a float32 scale and an int8 zero point.
    assert bytes_of_weights(path) == 64 * 256 // 2 + 64 * 2 * 5
    program = torch.export.load(path)
    assert torch.equal(program.module()(x), eager(model, x))
    torch.export.save(program.run_decompositions(), path)
    outputs, calls = run(path, x)
    assert_matches(outputs, eager(model, x))
    assert calls == {LINEAR: 1, **PER_ROW}


@pytest.mark.parametrize("backends", [["simd"], ["onednn"], []])
def test_a_row_with_an_infinity_gives_nan_even_after_a_relu(backends, tmp_path):
    torch.manual_seed(0)
    config = ao.Int8DynamicActivationIntxWeightConfig(torch.int8, ao.PerAxis(0))
    model = quantized(nn.Sequential(nn.Linear(40, 19), nn.ReLU()).eval(), config)
    x = torch.randn(3, 40)
    program = opmux.Runtime([*backends, "portable"]).load(saved("opmux", model, x, tmp_path))
    x[1, 7] = torch.inf
    expected = eager(model, x)
    assert expected[1].isnan().all()
    torch.testing.assert_close(torch.from_dlpack(program(x)[0]), expected, equal_nan=True)


def test_a_pickled_file_names_the_step_that_works(tmp_path, runtime):
    model, x = quantized(Block(32), int4(32)), torch.randn(2, 32)
    with pytest.raises(
        opmux.FileError, match=r"call torchao.utils.unwrap_tensor_subclass\(model\)"
    ):
        runtime.load(save(model, (x,), tmp_path / "model.pt2"))


@pytest.mark.parametrize("recipe", ["int8", "int8 by int4", "int8 by int8"])
def test_compile(recipe):
    config, width, _ = RECIPES[recipe]
    torch.compiler.reset()
    model = quantized(Block(width), config)
    compiled = torch.compile(model, backend="opmux", fullgraph=True)
    for length in 3, 6:
        x = torch.randn(length, width)
        assert_matches(eager(compiled, x), eager(model, x))


def test_the_manuals_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/quantization.md").read_text()
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    (commands,) = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    done = bash(f"set -e\n{commands}")
    assert LINEAR in done.stdout + done.stderr
    assert run(tmp_path / "static.pt2", names["image"])[1][CONVOLUTION] == 2
