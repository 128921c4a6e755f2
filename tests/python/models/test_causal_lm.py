"""export_causal_lm gives transformers' logits and tokens, or refuses, and its examples run."""

import contextlib
import copy
import itertools
import runpy
import subprocess
import sys
import zipfile
from unittest import mock

import pytest
import tokenizers
import torch
import transformers
from model_checks import assert_matches, eager
from strangers import ROOT, shell
from torchao import quantization as ao

import opmux

VOCABULARY, WIDTH = 99, 32
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "bos_token_id": None,
    "eos_token_id": None,
    # With the usual range, a model only repeats its last token.
    "initializer_range": 0.3,
}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 64}
CHAT_LENGTH = 64
EXAMPLE = ROOT / "examples/chat"
END, END_ID = "<|im_end|>", 41
QUESTIONS = "w5 w17\nw3\nw8 w9\n"


def build(name, dtype=torch.float32, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **SIZES | settings)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def exported(model, folder, max_length):
    opmux.torch.export_causal_lm(model, folder / "chat.pt2", max_length=max_length)
    return folder / "chat.pt2"


def text_of(length):
    return torch.randint(VOCABULARY, (1, length), generator=torch.Generator().manual_seed(length))


def logits_in_parts(program, text, counts):
    """Also gives the places that the logits are of."""
    logits = [torch.from_dlpack(program(part).logits) for part in text.split(counts, dim=1)]
    return torch.cat(logits, dim=1), [end - 1 for end in itertools.accumulate(counts)]


def assert_follows(program, model, counts):
    text = text_of(sum(counts))
    logits, places = logits_in_parts(program, text, counts)
    assert_matches(logits, eager(model, text, use_cache=False).logits[:, places])


def greedy(program, tokens, count):
    reply = []
    for _ in range(count):
        reply.append(int(program(torch.tensor([reply[-1:] or tokens])).logits.numpy().argmax()))
    return reply


def generated(model, tokens, count, **options):
    ids = torch.tensor([tokens])
    options |= {"attention_mask": torch.ones_like(ids), "pad_token_id": 0, "do_sample": False}
    return model.generate(ids, max_new_tokens=count, **options)[0, len(tokens) :].tolist()


def word_tokenizer():
    words = {f"w{number}": number for number in range(VOCABULARY) if number != END_ID}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words | {END: END_ID}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens([END])
    return tokenizer


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A model, and the file that the example's export.py makes of it."""
    model, folder = (
        build("llama", **GROUPED, tie_word_embeddings=True),
        tmp_path_factory.mktemp("chat"),
    )
    for part in model, transformers.PreTrainedTokenizerFast(tokenizer_object=word_tokenizer()):
        part.save_pretrained(folder / "model")
    arguments = ["export.py", "model", f"--max-length={CHAT_LENGTH}"]
    with contextlib.chdir(folder), mock.patch.object(sys, "argv", arguments):
        runpy.run_path(str(EXAMPLE / "export.py"))
    return model, folder / "chat.pt2"


def test_any_number_of_tokens_goes_on_from_the_last_call(llama, runtime, portable):
    model, path = llama
    for program in runtime.load(path), portable.load(path), runtime.load(path, optimize=False):
        assert program.inputs == [{"name": "input_ids", "dtype": "int64", "shape": (1, None)}]
        assert program.outputs == [
            {"name": "logits", "dtype": "float32", "shape": (1, 1, VOCABULARY)}
        ]
        for counts in [7, 1, 1, 7, 2, 1], [1, 1, CHAT_LENGTH - 3, 1], [CHAT_LENGTH]:
            assert_follows(program, model, counts)
            program.reset()


def test_greedy_tokens_are_transformers(llama, runtime):
    model, path = llama
    expected = generated(model, [5, 17, 3], 20)
    assert len(set(expected)) > 10
    assert greedy(runtime.load(path), [5, 17, 3], 20) == expected


def test_the_file_has_each_weight_once(llama):
    model, path = llama
    with zipfile.ZipFile(path) as archive:
        sizes = [entry.file_size for entry in archive.infolist() if "/data/" in entry.filename]
    assert sizes.count(model.lm_head.weight.nbytes) == 1


def test_too_many_tokens_or_none_are_an_error(llama, runtime):
    model, path = llama
    program = runtime.load(path)
    for count, cause in (CHAT_LENGTH + 1, f"input_ids.*{CHAT_LENGTH}"), (0, "at least one token"):
        with pytest.raises(opmux.Error, match=cause):
            program(text_of(count))
        program.reset()
    for counts in [CHAT_LENGTH, 1], [CHAT_LENGTH // 2 + 1] * 2:
        with pytest.raises(opmux.Error, match=f"longer than max_length, {CHAT_LENGTH} tokens"):
            logits_in_parts(program, text_of(sum(counts)), counts)
        program.reset()
    assert_follows(program, model, [3, 1])


def test_a_sliding_window_and_frequencies_that_would_change_later(runtime, tmp_path):
    window = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
    rope = {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}}
    model = build("qwen2", **GROUPED, **window, **rope, max_position_embeddings=24)
    with pytest.raises(opmux.UnsupportedError, match="pass max_length=24 or less"):
        exported(model, tmp_path, 25)
    program = runtime.load(exported(model, tmp_path, 24))
    assert model.model.rotary_emb.rope_type == "dynamic"
    assert_follows(program, model, [3, 1, 1, 1, 9, 1, 1])


def test_learned_positions_in_a_model_that_is_left_as_it_was(runtime, tmp_path):
    model = build("gpt2", n_positions=16).train()
    with pytest.raises(opmux.UsageError, match="pass max_length=16 or less"):
        opmux.torch.export_causal_lm(model, tmp_path / "chat.pt2")
    before = copy.deepcopy(model)
    program = runtime.load(exported(model, tmp_path, 16))
    assert all(module.training for module in model.modules())
    assert (model.config, model.generation_config) == (before.config, before.generation_config)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert_follows(program, model.eval(), [4, 1, 10, 1])
    program.reset()
    assert greedy(program, [5, 17], 14) == generated(model, [5, 17], 14)


def test_a_quantised_16_bit_model_is_as_close_to_the_truth_as_pytorch(runtime, tmp_path):
    model = build("llama", torch.bfloat16, **GROUPED, num_hidden_layers=1)
    truth, text = copy.deepcopy(model).float(), text_of(12)
    ao.quantize_(model, ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)))
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            truth.get_submodule(name).weight.data = layer.weight.dequantize().float()
    program = runtime.load(exported(model, tmp_path, 12))
    logits, places = logits_in_parts(program, text, [8, 1, 1, 2])
    expected, rounded = (eager(x, text).logits[:, places].float() for x in (truth, model))
    assert (logits - expected).abs().max() <= 2 * (rounded - expected).abs().max()


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("mamba", {}, "state other than keys and values"),
        ("lfm2", GROUPED | {"layer_types": ["conv", "full_attention"]}, "state other than keys"),
        ("openai-gpt", {}, "does not keep each layer's keys"),
        # Its window counts back from the last slot, filled or not.
        ("gpt_neo", {"attention_types": [[["local"], 2]], "window_size": 8}, "other logits"),
        # Only its cache has the window, and its mask does not.
        ("llama", GROUPED | {"sliding_window": 12}, "other logits"),
        ("llama", GROUPED | {"attn_implementation": "flex_attention"}, "set_attn_implementation"),
    ],
)
def test_models_that_would_be_wrong_are_refused(name, settings, cause, tmp_path):
    with pytest.raises(opmux.UnsupportedError, match=cause):
        exported(build(name, **settings), tmp_path, 16)
    assert list(tmp_path.iterdir()) == []


def test_bad_arguments(llama, tmp_path):
    model, _ = llama
    with pytest.raises(opmux.UsageError, match="AutoModelForCausalLM gives, not a LlamaModel"):
        exported(model.model, tmp_path, 16)
    for max_length in 2, 16.0:
        with pytest.raises(opmux.UsageError, match="max_length must be"):
            exported(model, tmp_path, max_length)


def chat_in_python(folder, lines, *options):
    code = "import runpy, sys; sys.modules['torch'] = None; runpy.run_path(sys.argv.pop(1))"
    command = [sys.executable, "-c", code, EXAMPLE / "chat.py", "--max-reply=5", *options]
    return subprocess.check_output(command, input=lines, cwd=folder, text=True).splitlines()


def test_the_python_example_over_several_turns(llama):
    model, path = llama
    tokenizer = word_tokenizer()
    text, replies = f"<|im_start|>system\nYou are a helpful assistant.{END}\n", []
    for line in QUESTIONS.splitlines():
        text += f"<|im_start|>user\n{line}{END}\n<|im_start|>assistant\n"
        reply = generated(model, tokenizer.encode(text).ids, 5, eos_token_id=END_ID)
        replies.append(tokenizer.decode(reply))
        text += f"{replies[-1]}{END}\n"
    # Before the last turn, one reply ends by itself and one is cut off.
    assert sorted(len(reply.split()) == 5 for reply in replies[:-1]) == [False, True]
    assert chat_in_python(path.parent, QUESTIONS, "--temperature=0") == replies
    sampled = chat_in_python(path.parent, QUESTIONS, "--temperature=2", "--seed=0")
    assert len(sampled) == len(replies)
    assert sampled != replies


def test_the_cpp_example_over_several_turns(llama, installed, tmp_path):
    model, path = llama
    end = generated(model, [5, 17, 3], 6)[-1]
    first = generated(model, [5, 17, 3], 8, eos_token_id=end)
    second = generated(model, [5, 17, 3, *first, 8, 9], 8, eos_token_id=end)
    script = f"""
        cmake -S $PREFIX/share/opmux/examples/chat -B . -DCMAKE_PREFIX_PATH=$PREFIX >/dev/null
        make >/dev/null && printf '5 17 3\n8 9\n' | ./chat "$MODEL" {end} 8"""
    said = shell(script, tmp_path, PREFIX=installed, MODEL=path)
    assert [list(map(int, line.split())) for line in said.splitlines()] == [first, second]
