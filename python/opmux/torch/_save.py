"""Writes a `.pt2` file whole or not at all."""

import io
import os
import secrets
import shutil
from pathlib import Path
from typing import Any

import torch

from opmux._errors import FileError


class _DeferredFailureFile(io.BufferedWriter):
    """Keeps a failure for later: PyTorch's writer aborts the process once a write has failed."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                super().write(data)
            except OSError as error:
                self.failure = error
        return len(data)


def _is_stream(path: Path) -> bool:
    """A pipe, a device or a redirected stream can only be added to."""
    if not path.exists():
        return False
    if not path.is_file() or path.parent.resolve() == Path("/proc/self/fd").resolve():
        return True
    standard = (Path("/dev/stdout"), Path("/dev/stderr"))
    return any(stream.exists() and stream.samefile(path) for stream in standard)


def _partial_file(target: Path) -> Path:
    return target.with_name(f".{secrets.token_hex(8)}.pt2")


def check_writable(path: Path) -> None:
    """Raises what `save` would, as far as that can be known without changing the file."""
    try:
        if path.is_dir():
            raise FileError(f"cannot write {path}: it is a folder")
        if _is_stream(path):
            return
        if path.suffix.lower() not in ("", ".pt2"):
            raise FileError(f"cannot write {path}: its name must end in .pt2")
        # Renaming would replace a read-only file, and root may write to any.
        if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            raise FileError(f"cannot write {path}: it is read-only")
        trial = _partial_file(path.resolve())
        trial.touch(exist_ok=False)
        trial.unlink()
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error


def _write(program: torch.export.ExportedProgram, raw: io.RawIOBase) -> None:
    with _DeferredFailureFile(raw) as file:
        torch.export.save(program, file)
    if file.failure is not None:
        raise file.failure


def _replace(program: torch.export.ExportedProgram, target: Path) -> None:
    partial = _partial_file(target)
    try:
        # A private file's content must not be readable on the way.
        partial.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        _write(program, io.FileIO(partial, "w"))
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def save(program: torch.export.ExportedProgram, path: Path) -> None:
    """A link is followed, and a stream is added to."""
    check_writable(path)
    try:
        if _is_stream(path):
            # PyTorch's writer seeks, which a pipe cannot.
            whole = io.BytesIO()
            torch.export.save(program, whole)
            with path.open("ab") as stream:
                stream.write(whole.getbuffer())
        else:
            _replace(program, path.resolve())
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error
    except Exception as error:  # a value that the format has no place for
        raise FileError(f"cannot write {path}: {error}") from error
