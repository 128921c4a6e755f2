"""Writes chat.pt2 and tokenizer.json, for chat.py and chat.cpp."""

import argparse
from typing import Any

import torch
import transformers

import opmux

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "model",
    nargs="?",
    default="HuggingFaceTB/SmolLM2-135M-Instruct",
    help="its name on Hugging Face, or its folder; default: %(default)s",
)
parser.add_argument("--max-length", type=int, default=2048, help="of a chat, in tokens")
options = parser.parse_args()

tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
tokenizer.backend_tokenizer.save("tokenizer.json")
model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
opmux.torch.export_causal_lm(model, "chat.pt2", max_length=options.max_length)
