"""The options, tables and constants that the benchmarks share. It does not import PyTorch."""

import argparse
from collections.abc import Collection
from pathlib import Path

MIB = 2**20
# The largest error of a float32 model, as a share of PyTorch's largest output value.
BOUND = 1e-4
# A step is how far an output moves when one quantised value rounds the other way. Two runs that
# are each a step from the exact result can be two steps apart.
MOST_STEPS = 2
# In seconds. OpenMP's threads may spin for 0.2 s after their last job.
SPINNING = 0.25


def markdown_table(title: str, rows: list[dict[str, str]]) -> str:
    cells = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return f"{title}:\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in cells)


def add_cache_option(parser: argparse.ArgumentParser, size: str) -> None:
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "build/models",
        help=f"keeps up to {size} of exports; default: build/models",
    )


def add_parts_argument(parser: argparse.ArgumentParser, parts: Collection[str]) -> None:
    parser.add_argument(
        "parts", nargs="*", metavar="PART", choices=parts, help="of %(choices)s; default: all"
    )


def add_rounds_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rounds", type=positive, default=15, help="turns of each runtime; default: %(default)s"
    )


def is_within_most_steps(steps: float) -> bool:
    """`steps` is a quotient of floats, so exactly MOST_STEPS may come out a little higher."""
    return steps <= MOST_STEPS * 1.001


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def has_failure(rows: list[dict[str, str]]) -> bool:
    return any(cell.endswith("FAILED") for row in rows for cell in row.values())
