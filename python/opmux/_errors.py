"""The exceptions that opmux raises."""

import os
import threading
import traceback


class Error(RuntimeError):
    """The base of every failure."""


class UsageError(Error):
    """An unknown op or plugin, or arguments that do not fit the op's schema or the model."""


class FileError(Error):
    """A config, plugin or model file that cannot be used."""


class InvalidArgumentError(Error):
    """The op's definition rejected the call. Nothing has changed."""


class UnsupportedError(Error):
    """No plugin in use takes the op in this dtype. Nothing has changed."""


class KernelError(Error):
    """A kernel failed, for example on an index out of range. The outputs are unspecified."""


class OutOfMemoryError(Error):
    """A tensor could not be allocated."""


class Decline(Exception):
    """A kernel raises this, before it writes anything, to leave a call to the next plugin."""


def first_line(error: Exception) -> str:
    """PyTorch's messages may go on for pages."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


class _Kept(threading.local):
    """The last exception of a plugin's code. Only its description passes through core."""

    error: BaseException | None = None
    description = ""


_kept = _Kept()


def describe_and_keep(error: BaseException) -> str:
    """One line for core, which fits its limit on a reason."""
    package = os.path.dirname(__file__) + os.sep
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code.co_filename.startswith(package):
        trace = trace.tb_next
    frames = [
        f"{os.path.basename(frame.f_code.co_filename)}:{line} in {frame.f_code.co_name}"
        for frame, line in traceback.walk_tb(trace)
    ]
    # The first is the plugin's own function, and the last is where it went wrong.
    places = ", then ".join(frames[:1] + frames[1:][-1:])
    what = " ".join("".join(traceback.format_exception_only(error)).replace("\0", " ").split())
    line = what[:500] + (f" (at {places})" if places else "")
    _kept.error = error.with_traceback(trace)
    _kept.description = line.encode(errors="replace")[:900].decode(errors="ignore")
    return _kept.description


def take_kept_exception() -> BaseException | None:
    error, _kept.error = _kept.error, None
    return error


def exception_for(class_name: str, message: str) -> BaseException:
    """What to raise for an error of core's. A plugin's exception that led to it is its cause."""
    error: BaseException = globals()[class_name](message)
    cause = take_kept_exception()
    if cause is None or _kept.description not in message:
        return error
    if isinstance(cause, KeyboardInterrupt):
        return cause
    error.__cause__ = cause
    return error
