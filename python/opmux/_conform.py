"""The conformance suite, for a Python caller."""

import json
import os
import subprocess
from collections.abc import Iterable
from typing import Any

from opmux import _core
from opmux._arguments import as_list, as_text
from opmux._command import start_command
from opmux._errors import Error, UsageError
from opmux._plugin import Plugin
from opmux._plugin_files import file_of, refuse_while_loading

PluginSource = str | os.PathLike[str] | Plugin


def files_of(load: PluginSource | Iterable[PluginSource]) -> list[str]:
    return [
        file_of(one) if isinstance(one, Plugin) else as_text("each of load", one)
        for one in as_list(load)
    ]


def _word(name: str, value: object) -> str:
    if name == "dtype" and not isinstance(value, str):
        return _core.dtype_name(value)
    return as_text(name, value if isinstance(value, os.PathLike) else str(value))


def conform(load: PluginSource | Iterable[PluginSource] = (), **options: object) -> dict[str, Any]:
    """Runs `opmux conform` in other processes, and returns its JSON report.

    A failing kernel is no exception: look at `report["passed"]` and `report["failures"]`.

    Args:
        load: Plugin files, or plugins that are globals of a file.
        options: The command's, such as `plugin="mine"`, `op=["aten::relu"]`, `quick=True` and
            `known_failures="known.toml"`. `model` is a list of the file and its inputs.
    """
    refuse_while_loading("opmux.conform")
    words = ["conform", "--json", *(f"--load={file}" for file in files_of(load))]
    model = [_word("model", one) for one in as_list(options.pop("model", None) or [])]
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [word for one in as_list(value) for word in (flag, _word(name, one))]
    if model:
        words += ["--model", *model]
    done = subprocess.run([*start_command(), *words], stdout=subprocess.PIPE, check=False)
    try:
        report: dict[str, Any] = json.loads(done.stdout)
    except ValueError:
        raise Error(f"opmux conform gave no report, and the status {done.returncode}") from None
    if "error" in report:
        raise (UsageError if done.returncode == 2 else Error)(report["error"])
    return report
