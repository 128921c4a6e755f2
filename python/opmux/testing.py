"""The conformance suite as pytest tests."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pytest

from opmux._conform import PluginSource, conform, files_of
from opmux._errors import UsageError
from opmux._runtime import Runtime
from opmux._schema import builtin_schemas

__all__ = ["conformance_test"]


def _exact(op: str) -> str:
    return op if "." in op else f"{op}.default"


def _complaints(report: dict[str, Any]) -> str:
    lines = []
    for failure in report["failures"]:
        lines += [f"{failure['plugin']} {failure['op']} {failure['dtype']}"]
        lines += [f"  {failure[key]}" for key in ("call", "message", "replay") if failure[key]]
    return "\n".join(lines + report["objections"])


def conformance_test(
    load: PluginSource | Iterable[PluginSource], **options: object
) -> Callable[..., None]:
    """A test function that runs once for each op that the plugins registered.

    Give it a name that pytest collects: `test_op = conformance_test("kernels.py", quick=True)`.
    `options` are those of `opmux.conform`.
    """
    if chosen := options.keys() & {"op", "plugin"}:
        raise UsageError(f"each test sets {min(chosen)} itself: choose tests with pytest's -k")
    files = [os.path.realpath(file) for file in files_of(load)]
    config: Any = options.get("config")
    runtime = Runtime(plugins=files, config=config)
    plugins = [plugin["name"] for plugin in runtime.plugins() if plugin["path"] in files]
    builtin = builtin_schemas()
    kernels = [
        pytest.param(plugin, op["name"], id=f"{plugin}-{op['name']}")
        for op in runtime.ops()
        for plugin in plugins
        if plugin in op["plugins"] and op["registered_as"] == op["name"]
    ]
    if not kernels:
        raise UsageError(f"no kernel is registered in {', '.join(files)}")

    @pytest.mark.parametrize(("plugin", "op"), kernels)
    def test(plugin: str, op: str, tmp_path: Path) -> None:
        forms = {op} | {name for name, schema in builtin.items() if schema.registered_as == op}
        given: dict[str, Any] = {"cases": tmp_path, **options}
        report = conform(files, plugin=plugin, op=sorted(map(_exact, forms)), **given)
        if not report["passed"]:
            pytest.fail(_complaints(report), pytrace=False)

    return test
