"""What `./dev lint` runs: clang-format, clang-tidy, ruff, mypy, and a check of core's layers."""

import argparse
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from layers import upward_includes

ROOT = Path(__file__).resolve().parent.parent
C_SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".cu"}
# What decides the meaning of a file. The rest of a compile command is for GCC's code generator.
KEPT_FLAGS = ("-D", "-I", "-isystem", "-std=")
# Highway would repeat each file for every instruction set. This one reaches the most code.
ONE_INSTRUCTION_SET = ["-DHWY_COMPILE_ONLY_STATIC", "-march=skylake-avx512"]


def project_files() -> list[Path]:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    return [ROOT / name for name in names if name and (ROOT / name).is_file()]


def passes(*command: str | Path) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def toolchain_flags() -> list[str]:
    toolchain = Path(os.environ["CXX"]).parent.parent
    target = "x86_64-conda-linux-gnu"
    gcc = next((toolchain / "lib" / "gcc" / target).iterdir())
    flags = [f"--gcc-install-dir={gcc}", f"--sysroot={toolchain / target / 'sysroot'}", "-w"]
    # GCC keeps omp.h among its own headers, where clang's must come first.
    flags += [f"-idirafter{gcc / 'include'}", "-D__malloc__(...)=__malloc__", "-fopenmp"]
    headers = gcc / "include" / "c++"
    return [*flags, f"-isystem{headers}", f"-isystem{headers / target}"]


def compile_flags(build: Path) -> dict[Path, list[str]]:
    """For each file that the build compiles."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        # The cuda plugin's kernels are linted as the simulation compiles them.
        if "nvcc" not in entry["command"]:
            words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
            flags[Path(entry["file"])] = [word for word in words if word.startswith(KEPT_FLAGS)]
    return flags


def clang_tidy_passes(build: Path, files: list[Path]) -> bool:
    flags, common = compile_flags(build), toolchain_flags()
    headers, precompiled = ROOT / "cmake" / "standard_headers.hpp", build / "lint.pch"
    if not passes(
        "clang++-22", *common, "-std=c++20", "-DNDEBUG", "-xc++-header", headers, "-o", precompiled
    ):
        return False

    def file_passes(file: Path) -> bool:
        extra = ["-include-pch", str(precompiled)] if file.suffix == ".cpp" else []
        if file.is_relative_to(ROOT / "plugins" / "simd"):
            extra = ONE_INSTRUCTION_SET
        return passes("clang-tidy", "--quiet", file, "--", *common, *flags[file], *extra)

    jobs = int(os.environ.get("OPMUX_JOBS", os.cpu_count() or 1))
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(file_passes, [file for file in files if file in flags]))
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint")
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("files", nargs="*", type=Path, help="default: all")
    parser.add_argument("--fix", action="store_true", help="format the files first")
    options = parser.parse_intermixed_args()
    files = [file.resolve() for file in options.files] or project_files()
    c_files = [file for file in files if file.suffix in C_SUFFIXES]
    python_files = [file for file in files if file.suffix in {".py", ".pyi"}]

    results: dict[str, bool] = {}
    if python_files:
        results["ruff format"] = passes(
            "ruff", "format", *([] if options.fix else ["--check"]), *python_files
        )
        results["ruff"] = passes(
            "ruff", "check", *(["--fix"] if options.fix else []), *python_files
        )
    if any(not file.is_relative_to(ROOT / "tests") for file in python_files):
        results["mypy"] = passes("mypy")
    if c_files:
        mode = ["-i"] if options.fix else ["--dry-run", "--Werror"]
        results["clang-format"] = passes("clang-format", *mode, *c_files)
        faults = upward_includes(ROOT / "core" / "src")
        print(*faults, sep="\n", end="\n" if faults else "")
        results["layers"] = not faults
        results["clang-tidy"] = clang_tidy_passes(options.build, c_files)
    for tool, passed in results.items():
        print(f"{tool}: {'clean' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
