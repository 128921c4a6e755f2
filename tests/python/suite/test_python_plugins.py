"""Plugins in Python under the command and the suite."""

import json
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from command import opmux as native
from exported import Functional, save_model
from strangers import ROOT, SHAPES

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

CHEATS = ROOT / "tests/python/support/cheats.py"
RIGHT, LOSES_NAN = "np.where(self < 0, 0, self)", "np.where(self > 0, self, 0)"


def write_relu(result=RIGHT, before="pass", name="kernels.py"):
    source = f"""
        import ctypes, os, time
        import numpy as np
        import opmux

        plugin = opmux.Plugin("mine", version="2.1")
        state = {{}}

        @plugin.kernel("aten::relu", dtypes=["float32"])
        def relu(self):
            {before}
            return {result}
    """
    Path(name).write_text(textwrap.dedent(source))
    return name


def command(*words, status=0):
    done = subprocess.run(
        [sys.executable, "-m", "opmux", *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout[:3000] + done.stderr[-3000:]
    return done


def report(*words, status=0):
    return json.loads(command(*words, "--json", status=status).stdout)


def test_the_native_command_says_what_to_run():
    said = native("conform", "--load", write_relu(name="my kernels.py"), status=2).stderr
    assert said.endswith("run: python -m opmux conform --load 'my kernels.py'\n")
    Path("opmux.toml").write_text('plugin_files = ["my kernels.py"]')
    assert "python -m opmux" in native("call", "relu", "1", "--config=opmux.toml", status=2).stderr


def test_a_wrong_kernel_is_shrunk_and_replayed():
    result = opmux.conform(write_relu(LOSES_NAN), plugin="mine", quick=True)
    (failure,) = result["failures"]
    assert (result["passed"], failure["call"]) == (False, "(float32[1])")
    assert result["plugins"][0]["version"] == "2.1"
    replay = shlex.split(failure["replay"])
    assert replay[:3] == ["python", "-m", "opmux"]
    command(*replay[3:], status=1)
    write_relu()
    command(*replay[3:])


@pytest.mark.parametrize(
    ("before", "kind", "said"),
    [
        ("ctypes.string_at(self.ctypes.data + self.nbytes, 64)", "crash", "past the end"),
        ("os._exit(3)", "crash", "status 3"),
        ("assert self.size < 5, 'too many'", "wrong", r"too many \(at kernels.py:11 in relu\)"),
    ],
)
def test_a_crash_or_an_exception_is_one_failure(before, kind, said):
    result = opmux.conform(write_relu(before=before), plugin="mine", op="relu", quick=True)
    (failure,) = result["failures"]
    assert failure["kind"] == kind
    assert re.search(said, failure["message"])


def test_a_race_on_a_global_is_found():
    racy = write_relu("state['x'].copy()", f"state['x'] = {RIGHT}; np.sort(self, None)")
    result = opmux.conform(racy, plugin="mine", op="relu", max_elements=0, no_cases=True)
    assert [failure["check"] for failure in result["failures"]] == ["several threads"]


def test_the_rounding_of_running_statistics_is_no_miscompile():
    source = """
        import numpy as np
        import opmux

        plugin = opmux.Plugin("mine")

        @plugin.kernel("aten::_native_batch_norm_legit", dtypes=["float32"])
        def norm(input, weight, bias, running_mean, running_var, training, momentum, eps):
            x = input.astype(np.float64)
            running_mean += momentum * (x.mean(0) - running_mean)
            running_var += momentum * (x.var(0, ddof=1) - running_var)
            running_var *= 1 + 1e-6
            scale = 1 / np.sqrt(x.var(0) + eps)
            return tuple(map(np.float32, ((x - x.mean(0)) * scale, x.mean(0), scale)))
    """
    Path("kernels.py").write_text(textwrap.dedent(source))

    def norm(x, mean, variance):
        return torch.nn.functional.batch_norm(x, mean, variance, training=True) + variance

    model = Functional(norm, mean=torch.zeros(64), variance=torch.ones(64))
    x = torch.randn(333, 64, generator=torch.Generator().manual_seed(1)) * 7
    result = report("compare", *save_model(Path("m"), model, x), "--load", "kernels.py")
    assert [row["passed"] for row in result["kernels"] if row["plugin"] == "mine"] == [1]
    assert (result["rewrites"]["failed"], result["rewrites"]["not_judged"]) == (0, 0)


def test_models_run_are_compared_and_give_the_cases():
    load = "--load", write_relu(before="print('chatter')")
    profile = report("run", *SHAPES, *load, "--profile")["profile"]
    assert [row["op"] for row in profile["ops"] if row["plugin"] == "mine"] == ["aten::relu"]
    command("compare", *SHAPES, *load)
    result = opmux.conform("kernels.py", plugin="mine", model=SHAPES)
    assert result["passed"]
    assert result["results"][0]["model_calls"] > 0
    write_relu("np.abs(self)")
    assert re.search("aten::relu.*mine", command("compare", *SHAPES, *load, status=1).stdout)
    write_relu("1 / 0")
    assert "    return 1 / 0\n" in command("run", *SHAPES, *load, status=1).stderr


def test_tune_writes_a_config_that_loads_the_file():
    command("tune", "--load", write_relu(), "--op=relu", "--dtype=float32", "-o", "tuned.toml")
    assert '"mine"' in Path("tuned.toml").read_text()
    assert "mine" in [plugin["name"] for plugin in opmux.Runtime(config="tuned.toml").plugins()]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import missing_library", r"ModuleNotFoundError.*missing_library.*kernels.py:1"),
        ("def f(:", "SyntaxError"),
        ("import sys; sys.exit(0)", "SystemExit"),
        ("x = 1", "none of its globals is an opmux.Plugin"),
        ("import opmux; opmux.conform(__file__)", "__main__"),
        ("import opmux; opmux.Runtime(plugins=[__file__])", "it loads itself"),
    ],
)
def test_a_file_that_does_not_load_is_an_error(source, said):
    Path("kernels.py").write_text(source)
    with pytest.raises(opmux.FileError, match=said):
        opmux.Runtime(plugins=["kernels.py"])
    with pytest.raises(opmux.UsageError, match=said):
        opmux.conform("kernels.py")


def test_a_file_runs_again_once_it_has_changed():
    x = np.array([-1.0], "float32")
    old = opmux.Runtime(plugins=[write_relu("self + 1")])
    new = opmux.Runtime(plugins=[write_relu("self + 2")])
    assert (old.call("relu", x).item(), new.call("relu", x).item()) == (0, 1)


def test_the_files_beside_a_plugin_are_its_own():
    def relu_of(folder):
        rt = opmux.Runtime(plugins=[f"{folder}/numpy.py"])
        return rt.call("relu", np.zeros(1, "float32")).item()

    for number, folder in enumerate(map(Path, "ab")):
        (folder / "parts").mkdir(parents=True)
        (folder / "parts/__init__.py").write_text("from statistics import K")
        (folder / "statistics.py").write_text(f"K = {number}")
        (folder / "scale.py").write_text(f"K = {number}0")
        imports = "import parts; from .scale import K"
        write_relu("np.add(self, parts.K + K)", imports, folder / "numpy.py")
    assert [relu_of("a"), relu_of("b"), relu_of("a")] == [0, 11, 0]
    Path("a/statistics.py").write_text("K = 5")
    assert relu_of("a") == 5
    assert "parts" not in sys.modules


def test_a_plugin_object_is_checked_through_its_file():
    script = """
        import kernels, opmux
        print(opmux.conform(kernels.plugin, plugin="mine", quick=True)["passed"])
        try:
            opmux.conform(opmux.Plugin("nowhere"))
        except opmux.UsageError as error:
            print(error)
    """
    write_relu()
    said = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True)
    assert re.fullmatch("True\n.* must be a global of a .py file\n", said)


def test_the_scaffold_has_a_test_for_each_op():
    native("new-plugin", "my-unit", "--kind", "python")
    module = Path("my-unit/opmux_my_unit.py")
    wrong = '\nplugin.kernel("aten::abs", "int8")(lambda self: self)\n'
    module.write_text(module.read_text() + wrong)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v"], cwd="my-unit", capture_output=True, text=True
    )
    assert re.findall(r"test_op\[(.*)\] ([A-Z]+)", done.stdout) == [
        ("my-unit-aten::relu", "PASSED"),
        ("my-unit-aten::abs", "FAILED"),
    ]
    assert "python -m opmux replay" in done.stdout


def test_the_examples_in_the_manual():
    page = (ROOT / "docs/python-kernels.md").read_text()
    Path("kernels.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.S)[:2]))
    assert opmux.conform("kernels.py", plugin="mine", op="mine::rms_norm", no_deep=True)["passed"]
    wrong = "(lambda x, weight, eps: rms_norm(x, weight, 0))\n"
    Path("kernels.py").write_text(Path("kernels.py").read_text().replace("(rms_norm)\n", wrong))
    assert not opmux.conform("kernels.py", plugin="mine", op="mine::*", quick=True)["passed"]


def test_the_numba_example():
    assert opmux.conform(ROOT / "examples/numba/cumsum.py", plugin="numba", no_deep=True)["passed"]


def test_the_triton_examples(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    result = opmux.conform(ROOT / "examples/triton/kernels.py", plugin="triton", quick=True)
    assert result["passed"], result["failures"]
    checked = {cell["op"] for cell in result["results"] if cell["passed"]}
    assert checked >= {"aten::_softmax", "aten::mm", "opmux::rms_norm"}


def test_a_triton_kernel_with_an_unmasked_tail_is_caught_and_shrunk(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    source = (ROOT / "examples/triton/kernels.py").read_text()
    masked = "tl.store(y + offsets, values, inside)"
    assert masked in source
    Path("kernels.py").write_text(source.replace(masked, masked.replace("inside", "row < rows")))
    options = {"op": "opmux::rms_norm", "dtype": "float32", "quick": True}
    failures = opmux.conform("kernels.py", plugin="triton", **options)["failures"]
    assert failures
    for failure in failures:
        assert "past the end" in failure["message"]
        assert np.load(failure["case"])["input"].size <= 7


CAUGHT_BY_THE_SUITE = ["empty", "zeroing", "deferring", "by_shape", "by_address", "by_samples"]


def test_the_suite_catches_cheats():
    plugins = [*CAUGHT_BY_THE_SUITE, "honest"]
    options = {"op": "aten::exp", "max_elements": 0, "no_cases": True, "jobs": 1}
    failures = opmux.conform(CHEATS, plugin=plugins, **options)["failures"]
    assert [failure["plugin"] for failure in failures] == CAUGHT_BY_THE_SUITE


def test_bench_gives_no_time_to_cheats():
    plugins = "--plugin=" + ",".join([*CAUGHT_BY_THE_SUITE, "once", "honest"])
    result = report("bench", "--load", CHEATS, plugins, "--op=aten::exp", "--shape=4096", status=1)
    timings = result["rows"][0]["plugins"]
    assert [name for name in timings if "fault" not in timings[name]] == ["honest"]
    for name in "by_shape", "by_address", "by_samples", "once":
        assert timings[name]["fault"].startswith("after it was timed")


def test_bench_flags_a_time_that_beats_the_ceiling():
    """Moving elements about leaves their maximum as it was, so this cheat stays right."""
    plugins = "--plugin=old_maximum,portable"
    result = report("bench", "--load", CHEATS, plugins, "--op=aten::amax", "--shape=8000000")
    timings = result["rows"][0]["plugins"]
    assert [timings[name]["beats_ceiling"] for name in ("old_maximum", "portable")] == [True, False]
