"""Creates a conda environment with py-rattler, for machines that have no conda of any kind."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def create(specs: list[str], prefix: Path, cache: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    specs_file, target, cache_dir = map(Path, sys.argv[1:])
    asyncio.run(create(specs_file.read_text().splitlines(), target, cache_dir))
    # rattler's threads can crash an interpreter that is shutting down, so skip that.
    os._exit(0)
