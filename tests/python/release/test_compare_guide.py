"""The commands of docs/compare.md print what the page shows."""

import re
import shutil
from pathlib import Path

import pytest
from command import bash

ROOT = Path(__file__).resolve().parents[3]
GUIDE = (ROOT / "docs/compare.md").read_text()

# Last digits, shares of a bound and the drift's bars depend on the processor.
MEASURED = re.compile(r"\d+\.\d{3,}(e-\d+)?|[\d.]+e-\d+|\d+%|#+")


def outline(text):
    return " ".join(MEASURED.sub("?", text).split())


def check_command(line, shown):
    """A page may leave out lines, and ends a line that it cuts short with three dots."""
    is_failure = re.search(r"^(DIVERGED|failed:)", shown, re.MULTILINE)
    printed = bash(line, status=1 if is_failure else 0).stdout
    unread = map(outline, printed.replace(str(Path.cwd()), "/home/me").splitlines())
    for expected in map(outline, shown.splitlines()):
        if expected == "...":
            continue
        pattern = re.escape(expected).replace(re.escape("..."), ".*")
        assert any(re.fullmatch(pattern, one) for one in unread), f"{expected}\n\n{printed}"
    return printed


@pytest.mark.usefixtures("in_temporary_folder")
def test_the_guide_finds_and_fixes_its_wrong_kernel():
    # The guide copies these from the wheel, which a build tree is not.
    for name in "shapes.pt2", "pictures.npy":
        shutil.copy(ROOT / "examples/shapes" / name, name)
    printed = []
    for language, block in re.findall(r"```(python|console)\n(.*?)```", GUIDE, re.DOTALL):
        if language == "python":
            Path("kernels.py").write_text(block)
            continue
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            printed.append(check_command(*step.split("\n", 1)))

    shipped, wrong, found, _, _, fixed, _ = printed
    assert shipped != wrong
    assert "DIVERGED first at node gelu" in found
    assert fixed.endswith("No divergence.\n")
    assert "gelu" in Path("drift.html").read_text()
