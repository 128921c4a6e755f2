"""Checks and times quantised layers and image models, and prints Markdown tables."""

import torch  # isort: skip

import argparse
import contextlib
import sys

import quantized_linears
import static_int8
from bench_common import (
    add_cache_option,
    add_parts_argument,
    add_rounds_option,
    has_failure,
    markdown_table,
    positive,
)

# Each part has a title, and a function from the options to its rows. A cell that ends in FAILED
# fails the run.
PARTS = {
    "linear": ("Linear layers, and their speed against float32", quantized_linears.rows),
    "images": ("Static int8 image models", static_int8.rows),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench quantized", description=__doc__)
    add = parser.add_argument
    add_parts_argument(parser, PARTS)
    add(
        "--image-model",
        action="append",
        choices=static_int8.MODELS,
        help="may be repeated; default: all",
    )
    add_cache_option(parser, "1 GB")
    add("--threads", type=positive, default=torch.get_num_threads())
    add_rounds_option(parser)
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    torch.set_num_threads(options.threads)
    passed = True
    for part in options.parts or PARTS:
        title, make_rows = PARTS[part]
        with contextlib.redirect_stdout(sys.stderr):
            rows = list(make_rows(options))
        print(markdown_table(f"{title}, with {options.threads} threads", rows), flush=True)
        passed &= not has_failure(rows)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
