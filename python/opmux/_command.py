"""Runs the opmux command in a Python process, so that it can load plugins in Python."""

import ctypes
import os
import signal
import sys
import traceback
from pathlib import Path

from opmux import _core
from opmux._errors import take_kept_exception
from opmux._packaged_plugins import packaged_plugin_folders


def start_command() -> list[str]:
    """The words that start the command in a new process, which imports what this one would."""
    code = f"import sys; sys.path[:] = {[str(folder) for folder in sys.path]!a}; "
    return [sys.executable, "-u", "-c", code + "import opmux.__main__ as command; command.main()"]


def _c_strings(words: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))


def run_command(words: list[str]) -> int:
    """Call it once, as the last thing that the process does."""
    package = Path(_core.__file__).parent
    # In a build tree, the package is PREFIX/python/opmux.
    prefix = package if (package / "lib").is_dir() else package.parent.parent
    known = os.environ.get("OPMUX_PLUGIN_PATH", "").split(":")
    folders = dict.fromkeys([*known, *packaged_plugin_folders()])
    os.environ["OPMUX_PLUGIN_PATH"] = ":".join(folders)
    # Python's own handling of these would never get a turn.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # The suite looks for races, which show only if threads take turns often.
    if words == ["conformance-worker"]:
        sys.setswitchinterval(1e-5)
    # What a plugin prints must not get into a report.
    sys.stdout = sys.stderr
    command = ctypes.CDLL(str(prefix / "lib" / "libopmux_cli.so")).opmux_command
    status: int = command(
        len(words) + 1, _c_strings(["opmux", *words]), _c_strings(start_command())
    )
    if status != 0 and (error := take_kept_exception()) is not None:
        traceback.print_exception(error)
    return status
