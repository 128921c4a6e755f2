"""Rewrites the table of docs/performance.md, and its chart, from two runs of `./dev bench`.

usage: python scripts/speed_page.py TWO_THREADS.txt ONE_THREAD.txt
"""

import math
import re
import sys
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parent.parent / "docs"
LINE = re.compile(r"(\S+) +(.+?) +([\d.]+) +([\d.]+) +([\d.]+)x(?: +(\d+%))?")
APART = ("Overhead", "Unmarked", "16-bit", "Hard")
TICKS = (0.5, 1, 2.5, 5, 10, 25, 80)
LEFT, WIDTH, ROW_HEIGHT, TOP = 230, 500, 13, 46


class Row(NamedTuple):
    microseconds: float
    speed: float
    share: str


Rows = dict[tuple[str, str], Row]


def read_rows(file: str) -> Rows:
    matches = filter(None, map(LINE.fullmatch, Path(file).read_text().splitlines()))
    return {(m[1], m[2]): Row(float(m[3]), float(m[5]), m[6] or "") for m in matches}


def table(two: Rows, one: Rows) -> str:
    def cell(row: Row) -> str:
        return f"{row.speed:.2f}" + (f" ({row.share})" if row.share else "")

    lines = ["| Group | Row | µs, 2 threads | Speed, 2 threads | Speed, 1 thread |"]
    lines.append("|---|---|--:|--:|--:|")
    for (group, name), row in two.items():
        time = f"{float(f'{row.microseconds:.3g}'):g}"
        lines.append(f"| {group} | {name} | {time} | {cell(row)} | {cell(one[group, name])} |")
    return "\n".join(lines) + "\n"


def chart(two: Rows, one: Rows) -> str:
    def x(speed: float) -> str:
        return f"{LEFT + WIDTH * math.log(speed / TICKS[0]) / math.log(TICKS[-1] / TICKS[0]):.0f}"

    def dot(left: str, top: int, filled: bool) -> str:
        fill = "#2563b0" if filled else "none"
        return f'<circle cx="{left}" cy="{top}" r="3.5" fill="{fill}" stroke="#2563b0"/>'

    keys = sorted((key for key in two if key[0] not in APART), key=lambda key: -two[key].speed)
    bottom = TOP + ROW_HEIGHT * len(keys)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 20}" height="{bottom + 5}"'
        ' font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="14">Speed against PyTorch:</text>',
        dot("385", 10, True) + '<text x="393" y="14">2 threads</text>',
        dot("465", 10, False) + '<text x="473" y="14">1 thread</text>',
    ]
    for tick in TICKS:
        colour = "black" if tick == 1 else "#ccc"
        parts.append(f'<path d="M{x(tick)} {TOP - 8}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x(tick)}" y="{TOP - 12}" text-anchor="middle">{tick}x</text>')
    for number, key in enumerate(keys):
        y = TOP + ROW_HEIGHT * number
        parts.append(
            f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{key[1]}</text>'
            f'<path d="M{LEFT} {y}H{x(two[key].speed)}" stroke="#eee"/>'
            + dot(x(two[key].speed), y, True)
            + dot(x(one[key].speed), y, False)
        )
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    runs = read_rows(sys.argv[1]), read_rows(sys.argv[2])
    page = DOCS / "performance.md"
    page.write_text(re.sub(r"\| Group \|.*\n(\|.*\n)*", table(*runs), page.read_text()))
    (DOCS / "performance.svg").write_text(chart(*runs))
