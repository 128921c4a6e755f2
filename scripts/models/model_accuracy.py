"""opmux's results against PyTorch's."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import transformers
from model_files import FORMS, ModelFiles
from torch.utils.dlpack import from_dlpack

import opmux

ROUTINGS = {"default": None, "portable": ["portable"]}
PROMPT = "The quickest way to find out which operator went wrong is"
NEW_TOKENS = 24


def error_of(results: Sequence[Any], expected: Sequence[torch.Tensor]) -> float:
    """The largest difference, as a share of the largest value of the same output."""
    shares = []
    for result, wanted in zip(map(from_dlpack, results), expected, strict=True):
        if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            return float("inf")
        shares.append((result.double() - wanted).abs().max() / wanted.abs().max())
    # Unlike Python's, this maximum keeps a NaN.
    return float(torch.stack(shares).max())


def errors(files: ModelFiles, threads: int) -> Iterator[tuple[str, str, float]]:
    expected = files.case.expected()
    for routing, backends in ROUTINGS.items():
        runtime = opmux.Runtime(backends, threads=threads)
        for form in FORMS:
            results = runtime.load(files.program(form))(*files.case.args)
            yield routing, form, error_of(results, expected)


def decode(step: Callable[[torch.Tensor], Any], tokens: torch.Tensor, count: int) -> list[int]:
    for _ in range(count):
        logits = from_dlpack(step(tokens)[0])
        tokens = torch.cat([tokens, logits[:, -1:].argmax(-1)], 1)
    return tokens[0, -count:].tolist()


def greedy_matches(files: ModelFiles, threads: int) -> Iterator[tuple[str, int]]:
    """For each routing, how many of distilgpt2's new tokens are those that PyTorch generates."""
    model: Any = files.case.model.model
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    generated = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)
    expected = generated[0, prompt.input_ids.shape[1] :].tolist()
    for routing, backends in ROUTINGS.items():
        program = opmux.Runtime(backends, threads=threads).load(files.program_of_any_length())
        tokens = decode(program, prompt.input_ids, NEW_TOKENS)
        yield routing, sum(a == b for a, b in zip(tokens, expected, strict=True))
