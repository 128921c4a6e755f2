"""Files that are slow to make, and so are made only once."""

from collections.abc import Callable
from pathlib import Path


def cached(path: Path, write: Callable[[Path], None]) -> Path:
    """Calls `write` only if the file is missing. An interrupted export leaves no such file."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name("partial." + path.name)
        write(partial)
        partial.replace(path)
    return path
