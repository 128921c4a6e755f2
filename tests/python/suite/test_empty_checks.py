"""No check passes without checking, and nothing that the user named is passed over."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from command import bash, opmux, python, report
from exported import Functional, save_model
from strangers import MODEL, PICTURES

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


@pytest.fixture
def scripted(test_plugins):
    """Writes a config for the scripted plugin, with a relative path, and gives its name."""

    def write(mode):
        shutil.copy(test_plugins / "scripted.so", "mine.so")
        options = f"[plugins.scripted.options]\nmode = '{mode}'"
        Path("c.toml").write_text(f"plugin_files = ['mine.so']\n{options}\n")
        return "c.toml"

    return write


@pytest.mark.parametrize(
    "piped",
    [
        "cat c.toml | opmux {} --config -",
        "opmux {} --config /dev/stdin < c.toml",
        "OPMUX_CONFIG=<(cat c.toml) opmux {}",
        "mkfifo pipe; cat c.toml > pipe & opmux {} --config pipe",
    ],
)
def test_a_piped_config_reaches_the_workers_and_the_replay(scripted, piped):
    scripted("wrong_when_large")
    said = bash(piped.format("conform --plugin scripted --op relu --json"), status=1).stdout
    assert "failed" in bash(json.loads(said)["failures"][0]["replay"], status=1).stdout


def test_a_piped_config_reaches_every_command_and_every_runtime(scripted):
    scripted("fail")
    assert "blew" in bash("cat c.toml | opmux bench --op relu --config -", status=1).stdout
    bash("cat c.toml | opmux tune --op relu --dtype float32 --config - -o tuned.toml")
    assert '"mode" = "fail"' in Path("tuned.toml").read_text()
    code = """
        import os, opmux
        read, write = os.pipe()
        os.write(write, b"threads = 7")
        os.close(write)
        print([opmux.Runtime(config=f"/dev/fd/{read}").threads for _ in range(2)])
    """
    assert python(code).stdout == "[7, 7]\n"
    assert "nothing in it" in bash("false | opmux plugins --config -", status=2).stderr


@pytest.mark.parametrize("command", ["call neg [1.0]", "conform --op neg", "bench --op neg"])
def test_a_named_plugin_loads_or_is_an_error(scripted, command):
    words = [*command.split(), "--config", scripted("unavailable")]
    assert "no accelerator" in opmux(*words, status=2).stderr
    Path("c.toml").write_text("plugin_files = ['mine.so']")
    os.truncate("mine.so", 1000)
    assert "truncated" in opmux(*words, status=2).stderr
    assert "rejected" in opmux("plugins", "--config", "c.toml").stdout


def test_conform_fails_on_a_skipped_registration(scripted):
    found = report(
        "conform", "--plugin", "scripted", "--config", scripted("odd_registrations"), status=1
    )
    assert found["failures"] == []
    assert "aten::no_such_op" in found["objections"][0]


def test_conform_fails_on_a_broken_plugin_in_a_folder_but_not_on_a_library(test_plugins):
    words = ["conform", "--op", "neg", "--dtype", "float32"]
    shutil.copy(test_plugins / "no_entry.so", ".")
    opmux(*words, OPMUX_PLUGIN_PATH=".")
    shutil.copy(test_plugins / "unresolved.so", ".")
    (objection,) = report(*words, status=1, OPMUX_PLUGIN_PATH=".")["objections"]
    assert "unresolved.so was rejected" in objection


def test_conform_tests_a_loaded_plugin_that_the_environment_leaves_out(test_plugins):
    words = ["conform", "--op", "relu", "--dtype", "float32", "--load", test_plugins / "naive.so"]
    assert report(*words, status=1, OPMUX_BACKENDS="portable")["failures"][0]["plugin"] == "naive"


def test_a_loaded_plugin_that_gets_no_call_fails_the_run(test_plugins):
    load = ("--load", test_plugins / "naive.so")
    said = opmux("conform", *load, "--op", "neg", "--dtype", "int8", status=1).stdout
    assert "no case ran on naive" in said
    said = opmux("compare", MODEL, PICTURES, *load, "--backends", "simd,portable", status=1).stdout
    assert "naive got none of the model's calls" in said


def test_compare_fails_if_it_judged_nothing(tmp_path):
    views_only = save_model(tmp_path / "views", Functional(lambda x: x.t()), torch.ones(2, 3))
    for words in (views_only, (MODEL, PICTURES, "--backends", "portable")):
        said = opmux("compare", *words, status=1).stdout
        assert "FAILED: nothing was judged" in said
        assert "No divergence" not in said
    assert report("compare", MODEL, PICTURES)["passed"]


def test_a_replay_line_survives_any_folder_name(test_plugins):
    folder = "a\nb '$(c)\\ %s \x1b\udcff"
    words = ["conform", "--plugin", "faulty", "--op", "abs", "--dtype", "float32"]
    done = opmux(*words, "--load", test_plugins / "faulty.so", "--cases", folder, status=1)
    (line,) = (line for line in done.stdout.splitlines() if "opmux replay" in line)
    assert "failed" in bash(line, status=1).stdout


@pytest.mark.parametrize("shard", ["1/1", "1/2", "2/2"])
def test_no_shard_passes_a_plugin_that_has_no_case_in_any(test_plugins, shard):
    words = ["--load", test_plugins / "naive.so", "--plugin", "naive,simd", "--op", "tanh"]
    result = report("conform", *words, "--dtype", "float32", "--quick", "--shard", shard, status=1)
    assert result["objections"] == ["no case ran on naive"]


def test_bench_names_a_kernel_that_crashes(test_plugins):
    words = ["--load", test_plugins / "faulty.so", "--op", "sign", "--dtype", "int8"]
    assert "faulty crashed in aten::sign(int8[" in opmux("bench", *words, status=1).stderr
