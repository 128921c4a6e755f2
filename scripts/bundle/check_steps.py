"""Runs the check's commands against their deadlines, and writes the report after every result."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PASSED, FAILED, TIMED_OUT, NOT_RUN, RUNNING = "passed", "failed", "timed out", "not run", "running"

Json = dict[str, Any]


def environment() -> dict[str, str]:
    """With the folders where PyTorch's packages keep cuBLASLt and cuDNN."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations or [] if spec else []
    folders = [str(lib) for root in roots for lib in Path(root).glob("*/lib")]
    folders += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    clean = {key: value for key, value in os.environ.items() if not key.startswith("OPMUX_")}
    return clean | {"LD_LIBRARY_PATH": ":".join(folders), "PYTHONPATH": str(HERE / "python")}


class Report:
    """Any thread may run steps. A deadline is in seconds since the report was made."""

    def __init__(self, file: Path, facts: Json) -> None:
        self.steps: dict[str, Json] = {}
        self._file, self._facts = file, facts
        self._lock = threading.RLock()
        self._start = time.monotonic()
        self._finished = False
        self._groups: set[int] = set()
        self._stopped = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    @property
    def passed(self) -> bool:
        required = [step for step in self.steps.values() if not step.get("experiment")]
        return self._finished and all(step["status"] == PASSED for step in required)

    def update(self, name: str, **values: Any) -> None:
        with self._lock:
            self.steps.setdefault(name, {"status": NOT_RUN}).update(values)
            self._write()

    def finish(self) -> None:
        with self._lock:
            self._finished = True
            self._write()

    def stop(self) -> None:
        """Ends the commands that are running, and starts no more."""
        with self._lock:
            self._stopped = True
            for group in self._groups:
                _kill(group)

    def run(self, name: str, command: list[str], deadline: float, **variables: str) -> bool:
        """A step passes if its command ends well and in time. JSON that it prints is its result."""
        lines: list[str] = []
        status, errors = self._execute(name, command, deadline, variables, lines.append)
        try:
            result = json.loads("".join(lines))
            result.pop("results", None)
            self.update(name, status=status, result=result, output=errors[-3000:])
        except json.JSONDecodeError:
            self.update(name, status=status, output=("".join(lines) + errors)[-3000:])
        return status == PASSED

    def run_items(self, name: str, script: str, arguments: list[str], deadline: float) -> bool:
        """Runs a script of check_items.py's kind. After a crash, it goes on with the next item."""
        items: dict[str, Json] = {}
        output = ""

        def take(line: str) -> None:
            with self._lock:
                for item, values in json.loads(line).items():
                    items.setdefault(item, {}).update(values)
                self.update(name, items=items)

        def count(*statuses: str) -> int:
            return sum(item["status"] in statuses for item in items.values())

        while True:
            begun = len(items) - count(NOT_RUN)
            command = [sys.executable, str(HERE / script), *arguments, "--skip", str(begun)]
            status, errors = self._execute(name, command, deadline, {}, take)
            output += errors
            for item in items.values():
                if item["status"] == RUNNING:
                    item.update(status=status if status != PASSED else FAILED, error=errors[-1000:])
            if status != FAILED or count(NOT_RUN) in (0, len(items) - begun):
                break
        if count(FAILED) > 0 or (status == PASSED and not items):
            status = FAILED
        self.update(name, status=status, output=output[-3000:])
        return status == PASSED

    def _execute(
        self,
        name: str,
        command: list[str],
        deadline: float,
        variables: dict[str, str],
        take: Callable[[str], None],
    ) -> tuple[str, str]:
        """Gives each line of the output to `take`, and returns the status and the errors."""
        start = self.seconds
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            with self._lock:
                if start >= deadline or self._stopped:
                    return NOT_RUN, "There was no time left."
                self.update(name, status=RUNNING)
                process = subprocess.Popen(
                    command,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    text=True,
                    errors="replace",
                    env={**environment(), **variables},
                    start_new_session=True,
                )
                self._groups.add(process.pid)
            alarm = threading.Timer(deadline - start, _kill, [process.pid])
            alarm.daemon = True
            alarm.start()
            with process:
                try:
                    for line in process.stdout or ():
                        # A command that is ended may leave half a line.
                        if line.endswith("\n"):
                            take(line)
                except BaseException:
                    _kill(process.pid)
                    raise
            alarm.cancel()
            with self._lock:
                self._groups.remove(process.pid)
                spent = self.steps[name].get("seconds", 0) + self.seconds - start
                self.update(name, seconds=round(spent, 1))
            errors.seek(0)
            said = errors.read()
        if process.returncode == 0:
            return PASSED, said
        if self.seconds >= deadline or self._stopped:
            return TIMED_OUT, said
        return FAILED, f"{said}\nits exit status was {process.returncode}"

    def _write(self) -> None:
        head = {"passed": self.passed, "finished": self._finished, "seconds": round(self.seconds)}
        partial = self._file.with_name(f".{self._file.name}.partial")
        whole = {"version": 2} | head | self._facts | {"steps": self.steps}
        partial.write_text(json.dumps(whole, indent=1))
        partial.replace(self._file)


def _kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
