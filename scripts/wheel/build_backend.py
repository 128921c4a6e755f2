"""scikit-build-core, inside the build environment that ./dev sets up: PyPI lacks the libraries."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from scikit_build_core import build

ROOT = Path(__file__).resolve().parents[2]
_CCACHE = ("CCACHE_DIR", "CCACHE_BASEDIR", "CCACHE_DEPEND", "CCACHE_SLOPPINESS")
_TAKEN_OVER = ("PATH", "CC", "CXX", "CMAKE_PREFIX_PATH", *_CCACHE)

build_sdist = build.build_sdist
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel


def _enter_build_environment() -> None:
    subprocess.run([ROOT / "dev", "setup"], check=True)
    values = subprocess.check_output([ROOT / "dev", "run", "printenv", "-0", *_TAKEN_OVER])
    os.environ.update(zip(_TAKEN_OVER, map(os.fsdecode, values.split(b"\0")), strict=False))
    os.environ["CMAKE_CXX_COMPILER_LAUNCHER"] = "ccache"
    os.environ["CMAKE_CUDA_COMPILER_LAUNCHER"] = "ccache"
    os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    # Its cache would name the last build's Python, in a folder that pip has removed.
    shutil.rmtree(ROOT / "build" / "wheel", ignore_errors=True)


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    _enter_build_environment()
    return str(build.build_wheel(wheel_directory, config_settings, metadata_directory))
