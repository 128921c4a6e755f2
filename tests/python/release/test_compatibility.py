"""What was written, built or stored with each release still works."""

import json
import shutil
import subprocess
import sys

import pytest
from command import opmux, python, report
from graph_backends import fuser_config
from strangers import MODEL, ROOT, shell

FROZEN = ROOT / "tests/frozen/v1"
FROZEN_1_1 = ROOT / "tests/frozen/v1.1"

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


def builder(release, installed, folder):
    """Builds the release's plugin as frozen.so, and gives a function that runs more commands."""

    def run(script):
        links = f"-L{installed}/lib -lopmux -Wl,-rpath,{installed}/lib,--allow-shlib-undefined"
        return shell(script, folder, FROZEN=release, PREFIX=installed, LINKS=links, MODEL=MODEL)

    run("cc -shared -fPIC -I $FROZEN/include $FROZEN/plugin.c -o frozen.so")
    return run


@pytest.fixture
def build(installed, tmp_path):
    return builder(FROZEN, installed, tmp_path)


@pytest.fixture
def build_1_1(installed, tmp_path):
    return builder(FROZEN_1_1, installed, tmp_path)


def test_a_plugin_and_a_host_that_were_built_on_the_old_headers(build):
    (result,) = report("conform", "--load", "frozen.so", "--plugin", "frozen")["plugins"]
    assert result["passed"] > 100
    said = build("cc -I $FROZEN/include $FROZEN/host.c $LINKS; ./a.out frozen.so $MODEL")
    assert said == "6\nerror 2\npictures 1\n"


def test_a_released_plugin_is_never_handed_a_newer_dtype(build):
    """The plugin aborts if it is."""
    build("cc -shared -fPIC -I $FROZEN/include $FROZEN/cast_plugin.c -o casts.so")
    python("""
        import opmux, torch
        runtime = opmux.Runtime(plugins=["./casts.so"])
        assert runtime.explain("_to_copy", "float32")["chosen"] == "casts"
        x = torch.tensor([1.5, -2])
        for dtype in torch.float8_e4m3fn, torch.float8_e5m2:
            narrow = runtime.call("aten::_to_copy", x, dtype=dtype)
            assert runtime.call("aten::_to_copy", narrow, dtype=torch.float32).tolist() == [1.5, -2]
            assert runtime.call("aten::copy_", torch.empty(2, dtype=dtype), x).tolist() == [1.5, -2]
            assert runtime.call("aten::copy_", torch.empty(2), narrow).tolist() == [1.5, -2]
    """)


def test_old_sources_on_todays_headers(build):
    build("cc -fsyntax-only -Werror -I $PREFIX/include $FROZEN/*.c")
    build("c++ -std=c++20 -shared -fPIC -I $PREFIX/include $FROZEN/sdk_plugin.cpp -o sdk.so")
    words = ["conform", "--load", "sdk.so", "--plugin", "frozen_sdk", "--dtype", "float32"]
    result = report(*words, status=1)
    (counts,) = result["plugins"]
    assert counts["passed"] > 100
    assert counts["failed"] == counts["crashed"] == 0
    # Its own op has no reference, so nothing can vouch for it.
    assert ["frozen_sdk::neg cannot be checked" in line for line in result["objections"]] == [True]
    said = build("c++ -std=c++20 -I $PREFIX/include $FROZEN/host.cpp $LINKS; ./a.out $MODEL")
    assert said == "int64[2] [17, 37] portable\nportable mat2 portable 0\n1\n8 softmax\n"


def test_an_old_script():
    said = subprocess.check_output([sys.executable, FROZEN / "script.py", MODEL], text=True)
    assert said == "[-3. -6.] (2,) True [3. 6.] 2\nloaded kernel portable\nTrue []\n(2, 4)\n"


def test_an_old_config(build, tmp_path):
    shutil.copy(FROZEN / "opmux.toml", tmp_path)
    (tmp_path / "vendor").mkdir()
    (tmp_path / "frozen.so").rename(tmp_path / "vendor/frozen.so")
    done = opmux("plugins", "--config", "opmux.toml", "--json")
    assert "frozen: hello" in done.stderr
    found = {plugin["name"]: plugin for plugin in json.loads(done.stdout)["plugins"]}
    assert (found["frozen"]["priority"], found["onednn"]["status"]) == (50, "disabled")
    for shape, chosen in (("4", "simd"), ("8,8", "portable"), ("99,99", "simd")):
        assert (
            report("explain", "mm", "--shape", shape, "--config", "opmux.toml")["chosen"] == chosen
        )


@pytest.mark.parametrize("case", sorted(FROZEN.glob("*.npz")), ids=lambda file: file.stem)
def test_an_old_case(case, test_plugins):
    faulty = ["--load", test_plugins / "faulty.so"]
    assert report("replay", case, *faulty, status=1)["outcome"] == "failed"
    opmux("replay", case, "--plugin", "portable")


def keys_of(value, path=""):
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, path)}
    if not isinstance(value, dict):
        return set()
    return {
        key for name in value for key in {f"{path}.{name}", *keys_of(value[name], f"{path}.{name}")}
    }


def test_old_known_failures_and_the_fields_of_an_old_report(test_plugins):
    words = ["conform", "--load", test_plugins / "naive.so", "--plugin", "naive"]
    today = report(*words, "--known-failures", FROZEN / "known-failures.toml")
    assert keys_of(json.loads((FROZEN / "conform.json").read_text())) <= keys_of(today)
    opmux(*words, status=1)


def test_a_plugin_and_a_host_that_were_built_on_the_headers_of_1_1(build_1_1):
    found = report("conform", "--load", "frozen.so", "--plugin", "frozen", "--quick")
    passed = {(one["op"], one["dtype"]): one for one in found["results"] if one["passed"]}
    assert passed["aten::neg", "float32"]["precision"] == ["ftz"]
    assert passed.keys() >= {("aten::_to_copy", "float8_e4m3fn"), ("aten::_to_copy", "float8_e5m2")}
    said = build_1_1("cc -I $FROZEN/include $FROZEN/host.c $LINKS; ./a.out $FROZEN/counter.pt2")
    assert said == "2 add x scaled 1\n 7 7 1 7"


def test_sources_of_1_1_on_todays_headers(build_1_1):
    build_1_1("cc -fsyntax-only -Werror -I $PREFIX/include $FROZEN/*.c")
    compiler = "c++ -std=c++20 -I $PREFIX/include"
    build_1_1(f"{compiler} -shared -fPIC $FROZEN/sdk_plugin.cpp -o sdk.so")
    found = report("conform", "--load", "sdk.so", "--plugin", "frozen_sdk", "--quick")
    (result,) = (one for one in found["results"] if one["op"] == "aten::leaky_relu")
    assert result["passed"] > 10
    assert result["precision"] == ["ftz", "fast_math"]
    said = build_1_1(f"{compiler} $FROZEN/host.cpp $LINKS; ./a.out $FROZEN/counter.pt2")
    assert said == "x float32 1 scaled\n7 1 portable ftz\n"


def test_a_script_of_1_1():
    said = subprocess.check_output([sys.executable, FROZEN_1_1 / "script.py"], text=True)
    assert said.splitlines() == [
        "frozen_python frozen_python 1",
        "[2.0, 4.0, 6.0] [3. 6. 9.]",
        "3 1 6.0 9.0 [False, True, True] True [3. 6. 9.]",
        "bfloat16 [[1.5, -2.0]]",
        "(None,) scaled ('x',)",
        "[7.0, 14.0, 21.0] [1.0, 2.0, 3.0]",
        "[1.0, 2.0, 3.0]",
        "True [] True",
    ]


def test_a_config_of_1_1(build_1_1, tmp_path):
    shutil.copy(FROZEN_1_1 / "opmux.toml", tmp_path)
    words = ["explain", "--config", "opmux.toml", "--dtype"]
    assert report(*words, "float8_e5m2", "_to_copy")["chosen"] == "frozen"
    # The plugin's neg declares a profile that the config does not allow.
    assert report(*words, "float32", "neg")["chosen"] != "frozen"


def test_a_case_and_a_graph_of_1_1(test_plugins, tmp_path):
    case, graph = FROZEN_1_1 / "add.Tensor-float32.npz", FROZEN_1_1 / "subgraph.npz"
    faulty = ["--load", test_plugins / "faulty.so"]
    assert report("replay", case, *faulty, status=1)["outcome"] == "failed"
    opmux("replay", case, "--plugin", "portable")
    faulty = ["--config", fuser_config(tmp_path / "faulty.toml", fault="drops_bias")]
    assert report("replay", graph, *faulty, status=1)["outcome"] == "failed"
    opmux("replay", graph, "--config", fuser_config(tmp_path / "right.toml"))


def test_the_fields_of_the_reports_of_1_1(test_plugins):
    model = [MODEL, MODEL.with_name("pictures.npy")]
    faulty = ["--load", test_plugins / "faulty.so", "--plugin", "faulty", "--precision", "ftz"]
    chosen = ["--op", "aten::add.Tensor", "--dtype", "float32", "--quick"]
    today = {
        "conform": report("conform", *faulty, *chosen, status=1),
        "compare": report("compare", *model),
        "inspect": report("inspect", MODEL),
        "run": report("run", *model, "--backends", "portable", "--profile", "-o", "y.npz"),
    }
    for command, fields in today.items():
        stored = json.loads((FROZEN_1_1 / f"{command}.json").read_text())
        assert keys_of(stored) <= keys_of(fields), command


def test_a_baseline_of_1_1():
    baseline = FROZEN_1_1 / "bench.json"
    words = ["bench", "--op", "aten::relu", "--shape", "64", "--plugin", "simd", "--threads", "2"]
    # This machine may be slower than the one that was timed, so the status may be 0 or 1.
    done = subprocess.run(["opmux", *words, "--baseline", baseline, "--json"], capture_output=True)
    today = json.loads(done.stdout)
    assert today["baseline"]["compared"] == 1
    assert keys_of(json.loads(baseline.read_text())) <= keys_of(today)
