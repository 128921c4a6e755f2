"""What `./dev lint` runs: clang-format, clang-tidy, ruff, mypy, and a check of core's layers."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from clang_tidy import clang_tidy_passes
from layers import upward_includes

ROOT = Path(__file__).resolve().parent.parent
C_SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".cu"}


def project_files() -> list[Path]:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    return [ROOT / name for name in names if name and (ROOT / name).is_file()]


def passes(*command: str | Path) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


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
    # mypy has one thread, so it runs beside the C++ tools.
    has_source = any(not file.is_relative_to(ROOT / "tests") for file in python_files)
    mypy = ThreadPoolExecutor(1).submit(passes, "mypy") if has_source else None
    if c_files:
        mode = ["-i"] if options.fix else ["--dry-run", "--Werror"]
        results["clang-format"] = passes("clang-format", *mode, *c_files)
        faults = upward_includes(ROOT / "core" / "src")
        print(*faults, sep="\n", end="\n" if faults else "")
        results["layers"] = not faults
        results["clang-tidy"] = clang_tidy_passes(options.build.resolve(), c_files, passes)
    if mypy:
        results["mypy"] = mypy.result()
    for tool, passed in results.items():
        print(f"{tool}: {'clean' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
