"""Runs commands as on a machine that has a usual toolchain, and nothing of this checkout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
MODEL = ROOT / "examples/shapes/shapes.pt2"
PICTURES = MODEL.with_name("pictures.npy")
SHAPES = [MODEL, PICTURES]  # as `opmux run` takes them
SYSTEM_PATH = "/usr/bin:/bin"


def require_toolchain():
    tools = ("cc", "c++", "cmake", "make", "pkg-config")
    if lacking := [tool for tool in tools if not shutil.which(tool, path=SYSTEM_PATH)]:
        assert "CI" not in os.environ, f"CI must install {lacking}"
        pytest.skip(f"needs the system's {lacking}")


def shell(script, folder, **variables):
    done = subprocess.run(
        ["/bin/bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env={"PATH": SYSTEM_PATH, "HOME": str(folder)} | {k: str(v) for k, v in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


def assert_stands_alone(tree):
    files = [file for file in tree.rglob("*") if file.is_file()]
    for file in files:
        content = file.read_bytes()
        if content.startswith(b"\x7fELF"):
            links = shell('ldd -r "$FILE"; readelf -d "$FILE"', tree, FILE=file)
            assert "not found" not in links, links
            assert str(ROOT) not in links, links
            assert "undefined symbol: _" not in links.replace("symbol: _Py", ""), links
        else:
            assert str(ROOT).encode() not in content, file
