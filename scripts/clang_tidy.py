"""Runs clang-tidy on files of a build that GCC compiles.

Most of clang-tidy's time would go to checking the same public headers again in every file. So they
are checked once, in a file that includes them all, and count as system headers in the others.
"""

import json
import os
import shlex
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PUBLIC_FOLDERS = (ROOT / "sdk" / "include", ROOT / "core" / "include")
STANDARD_HEADERS = ROOT / "cmake" / "standard_headers.hpp"
# What decides the meaning of a file. The rest of a compile command is for GCC's code generator.
KEPT_FLAGS = ("-D", "-I", "-isystem", "-std=")
# Highway would repeat each file for every instruction set. This one reaches the most code.
ONE_INSTRUCTION_SET = ("-DHWY_COMPILE_ONLY_STATIC", "-march=skylake-avx512")


@dataclass(frozen=True)
class Prelude:
    """A header to precompile, with the flags that every file which reads it has."""

    header: Path
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Source:
    flags: tuple[str, ...]
    prelude: Prelude | None


def toolchain_flags() -> list[str]:
    toolchain = Path(os.environ["CXX"]).parent.parent
    target = "x86_64-conda-linux-gnu"
    gcc = next((toolchain / "lib" / "gcc" / target).iterdir())
    flags = [f"--gcc-install-dir={gcc}", f"--sysroot={toolchain / target / 'sysroot'}", "-w"]
    # GCC keeps omp.h among its own headers, where clang's must come first.
    flags += [f"-idirafter{gcc / 'include'}", "-D__malloc__(...)=__malloc__", "-fopenmp"]
    headers = gcc / "include" / "c++"
    return [*flags, f"-isystem{headers}", f"-isystem{headers / target}"]


def source_of(file: Path, command: str) -> Source:
    words = shlex.split(command.replace("-isystem ", "-isystem"))
    as_system = {f"-I{folder}": f"-isystem{folder}" for folder in PUBLIC_FOLDERS}
    flags = tuple(as_system.get(word, word) for word in words if word.startswith(KEPT_FLAGS))
    machine = ONE_INSTRUCTION_SET if file.is_relative_to(ROOT / "plugins" / "simd") else ()
    prelude = None
    if "-include" in words:
        prelude = Prelude(Path(words[words.index("-include") + 1]), flags + machine)
    elif file.suffix == ".cpp":
        prelude = Prelude(STANDARD_HEADERS, ("-std=c++20", "-DNDEBUG", *machine))
    return Source(flags + machine, prelude)


def sources_of(build: Path) -> dict[Path, Source]:
    entries = json.loads((build / "compile_commands.json").read_text())
    return {
        Path(entry["file"]): source_of(Path(entry["file"]), entry["command"])
        for entry in entries
        # The cuda plugin's kernels are linted as the simulation compiles them.
        if "nvcc" not in entry["command"]
    }


def all_public_headers(build: Path, sources: dict[Path, Source]) -> tuple[Path, Source]:
    file = build / "lint" / "public_headers.cpp"
    headers = sorted(header for folder in PUBLIC_FOLDERS for header in folder.rglob("*.hpp"))
    file.write_text("".join(f'#include "{header}"\n' for header in headers))
    # The unit tests can find every library that these headers include.
    test = next(source for path, source in sources.items() if path.parent == ROOT / "tests" / "cpp")
    as_ours = {f"-isystem{folder}": f"-I{folder}" for folder in PUBLIC_FOLDERS}
    return file, Source(tuple(as_ours.get(flag, flag) for flag in test.flags), None)


def clang_tidy_passes(build: Path, files: list[Path], passes: Callable[..., bool]) -> bool:
    """`passes` runs a command, and tells whether it succeeded."""
    (build / "lint").mkdir(exist_ok=True)
    sources, common = sources_of(build), toolchain_flags()
    chosen = [(file, sources[file]) for file in files if file in sources]
    if any(file.is_relative_to(folder) for file in files for folder in PUBLIC_FOLDERS):
        chosen.insert(0, all_public_headers(build, sources))
    preludes = {source.prelude for _, source in chosen if source.prelude}
    precompiled = {prelude: build / "lint" / f"{n}.pch" for n, prelude in enumerate(preludes)}

    def precompiles(prelude: Prelude) -> bool:
        how = ["-fpch-instantiate-templates", "-xc++-header", prelude.header]
        return passes("clang++-22", *common, *prelude.flags, *how, "-o", precompiled[prelude])

    def file_passes(file: Path, source: Source) -> bool:
        prelude = ["-include-pch", precompiled[source.prelude]] if source.prelude else []
        return passes("clang-tidy", "--quiet", file, "--", *common, *source.flags, *prelude)

    with ThreadPoolExecutor(int(os.environ.get("OPMUX_JOBS", os.cpu_count() or 1))) as pool:
        if not all(list(pool.map(precompiles, preludes))):
            return False
        return all(list(pool.map(lambda pair: file_passes(*pair), chosen)))
