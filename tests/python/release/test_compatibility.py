"""What was written, built or stored with version 1 still works."""

import json
import shutil
import subprocess
import sys

import pytest
from command import opmux, python, report
from strangers import MODEL, ROOT, shell

FROZEN = ROOT / "tests/frozen/v1"

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


@pytest.fixture
def build(installed, tmp_path):
    def run(script):
        links = f"-L{installed}/lib -lopmux -Wl,-rpath,{installed}/lib,--allow-shlib-undefined"
        return shell(script, tmp_path, FROZEN=FROZEN, PREFIX=installed, LINKS=links, MODEL=MODEL)

    run("cc -shared -fPIC -I $FROZEN/include $FROZEN/plugin.c -o frozen.so")
    return run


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
