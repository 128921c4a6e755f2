"""Answers each line of its input, with the files that export.py wrote. It needs no PyTorch.

The turns are marked up in ChatML, which SmolLM2 and Qwen are trained on.
"""

import argparse
import sys

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import opmux

SYSTEM = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>"
TURN = "\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
TOP_K = 40

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--temperature", type=float, default=0.4, help="0 takes the likeliest token")
parser.add_argument("--seed", type=int)
parser.add_argument("--max-reply", type=int, default=256, help="in tokens")
options = parser.parse_args()
random = np.random.default_rng(options.seed)


def sample(logits: opmux.Tensor) -> int:
    """The largest score after Gumbel noise is a draw from the softmax."""
    scores = logits.numpy().ravel()
    best = np.argpartition(scores, -TOP_K)[-TOP_K:]
    return int(best[np.argmax(scores[best] + options.temperature * random.gumbel(size=TOP_K))])


def chat(program: opmux.Program, tokenizer: Tokenizer) -> None:
    end = tokenizer.token_to_id("<|im_end|>")
    unread = tokenizer.encode(SYSTEM).ids  # The program remembers all that it has read.
    for line in sys.stdin:
        unread += tokenizer.encode(TURN.format(line.strip()), add_special_tokens=False).ids
        stream = DecodeStream(skip_special_tokens=True)
        for _ in range(options.max_reply):
            (logits,) = program(np.array([unread]))
            unread = [sample(logits)]
            if unread == [end]:
                break
            print(stream.step(tokenizer, unread[0]) or "", end="", flush=True)
        else:
            unread.append(end)
        print(flush=True)


try:
    chat(opmux.Runtime().load("chat.pt2"), Tokenizer.from_file("tokenizer.json"))
except opmux.Error as error:  # such as a chat that has outgrown max_length
    sys.exit(str(error))
