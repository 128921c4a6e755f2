"""Packs the GPU check: the command, the plugins, the Python package and their libraries.

Started by `./dev bundle`. cuBLASLt and cuDNN are left out, since a machine with PyTorch has them.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LARGEST_BYTES = 40 << 20


def needed_libraries(binary: Path, build: Path) -> set[Path]:
    """Our private copies, and OpenMP. The system has the others."""
    listing = subprocess.check_output(["ldd", binary], text=True)
    paths = map(Path, re.findall(r"=> (.+) \(0x", listing))
    private = build / "lib" / "opmux" / "libraries"
    return {path for path in paths if path.parent.samefile(private) or "libgomp" in path.name}


def make_relocatable(binary: Path, libraries: Path) -> None:
    """The compiler wrote the build environment's path in, which would hide a missing library."""
    rpath = f"$ORIGIN/{os.path.relpath(libraries, binary.parent)}"
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", rpath, binary], check=True)


def assemble(build: Path, bundle: Path) -> None:
    plugins = (build / "lib" / "opmux" / "plugins").rglob("*.so")
    ours = [build / "lib" / name for name in ("libopmux.so.1", "libopmux_cli.so")]
    built = [build / "bin" / "opmux", *ours, *plugins]
    extensions = list((build / "python" / "opmux").glob("*.abi3.so"))
    shutil.copytree(
        build / "python" / "opmux",
        bundle / "python" / "opmux",
        ignore=shutil.ignore_patterns("*.so", "__pycache__"),
    )
    libraries: set[Path] = set()
    for binary in built + extensions:
        libraries |= needed_libraries(binary, build)
        copy = bundle / binary.relative_to(build)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(binary, copy)
        make_relocatable(copy, bundle / "lib")
    for library in libraries:
        shutil.copy(library, bundle / "lib")
    for script in HERE.glob("check*.py"):
        shutil.copy(script, bundle)
    shutil.copy(
        HERE.parents[1] / "examples" / "triton" / "kernels.py", bundle / "triton_kernels.py"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bundle")
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("file", type=Path, nargs="?", help="default: build/opmux-check.tar.gz")
    options = parser.parse_args()
    file = options.file or options.build.parent / "opmux-check.tar.gz"
    with tempfile.TemporaryDirectory() as folder:
        assemble(options.build, Path(folder))
        with tarfile.open(file, "w:gz", compresslevel=6) as archive:
            archive.add(folder, "opmux-check")
    size = file.stat().st_size
    print(f"{file}: {size / (1 << 20):.1f} MiB; unpack it, and run python3 opmux-check/check.py")
    if size > LARGEST_BYTES:
        print(f"that is over the limit of {LARGEST_BYTES >> 20} MiB", file=sys.stderr)
    return int(size > LARGEST_BYTES)


if __name__ == "__main__":
    sys.exit(main())
