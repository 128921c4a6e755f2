"""opmux conform and replay, on plugins with planted faults and on right ones."""

import json
import os
import pty
import re
import shlex
import subprocess
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from browser import evaluate_page
from command import opmux, report
from planted import planted_in

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

PLANTED = planted_in("faulty/*.cpp")
ENDINGS = {
    "segfaults": ("crash", "signal 11"),
    "aborts": ("crash", "assertion failed: count <= 40"),
    "exits with status 0": ("crash", "status 0"),
    "hangs": ("hang", "hung"),
    "writes one byte too far": ("crash", "past the end of a buffer"),
    "reads before the start": ("crash", "before the start of a buffer"),
}
# One has no case, one would never end, and one ends as if all were well.
NOT_REPLAYED = {"declines everything", "hangs", "exits with status 0"}


@pytest.fixture(scope="session")
def faulty(test_plugins):
    return ["--load", test_plugins / "faulty.so", "--plugin", "faulty"]


def only(faulty, fault):
    Path("only.toml").write_text(f"[plugins.faulty.options]\nonly = {json.dumps(fault)}")
    return [*faulty, "--config", "only.toml"]


def arrays_of(failure):
    with np.load(failure["case"]) as saved:
        return {name: saved[name] for name in saved.files}


@pytest.mark.alone
def test_every_planted_fault_is_caught_shrunk_saved_and_reported(faulty):
    assert len(set(PLANTED.values())) == len(PLANTED) >= 40
    files = ["--junit", "report.xml", "--html", "report.html", "--cases", "it's here"]
    result = report("conform", *faulty, "--timeout", 3, "--no-deep", *files, status=1)
    failures = {(entry["op"], entry["dtype"]): entry for entry in result["failures"]}
    assert [name for name, place in PLANTED.items() if place not in failures] == []
    found = {name: failures[place] for name, place in PLANTED.items()}

    for name, (kind, words) in ENDINGS.items():
        assert any(
            (entry["op"], entry["dtype"], entry["kind"]) == (*PLANTED[name], kind)
            and words in entry["message"]
            for entry in result["failures"]
        ), name
    (counts,) = result["plugins"]
    assert min(counts[key] for key in ("passed", "failed", "crashed", "declined")) > 0

    sizes = {
        name: arrays_of(found[name])["self"].size
        for name in PLANTED
        if "skips" in name or name == "segfaults"
    }
    assert sizes["skips the tail"] == 1
    assert sizes["skips the tail of long calls"] == 33
    assert sizes["segfaults"] == 41
    assert 65536 < arrays_of(found["counts in 16 bits"])["self"].size < 80000
    saved = arrays_of(found["drops NaN"])
    assert np.isnan(saved["self"]).all()
    assert json.loads(saved["case"].tobytes())["version"] == 1

    for name in PLANTED.keys() - NOT_REPLAYED:
        status = subprocess.run(shlex.split(found[name]["replay"]), capture_output=True).returncode
        assert (status == 1) if found[name]["kind"] == "wrong" else (status < 0), name
        opmux("replay", found[name]["case"], "--plugin", "portable")

    check_junit(result)
    check_page(result)


def check_junit(result):
    suite = ET.parse("report.xml").getroot().find("testsuite")
    failed = {
        case.get("name")
        for case in suite
        if case.find("failure") is not None or case.find("error") is not None
    }
    assert failed == {f"{entry['op']} {entry['dtype']}" for entry in result["failures"]}
    assert int(suite.get("failures")) + int(suite.get("errors")) == len(failed)
    assert "<script>" in suite.find("testcase[@name='aten::erf float32']/failure").get("message")


def check_page(result):
    assert not re.search(r"(src|href)=[\"']?(https?:)?//", Path("report.html").read_text())
    seen = evaluate_page(
        "report.html",
        """
        const count = (selector) => document.querySelectorAll(selector).length;
        const texts = (css) => [...document.querySelectorAll(css)].map((x) => x.textContent);
        const set = (id, property, value) => {
          document.getElementById(id)[property] = value;
          document.getElementById(id).dispatchEvent(new Event("input", {bubbles: true}));
        };
        const seen = {title: document.title, images: count("img"), failures: count("article"),
                      red: count("#matrix .fail"), errors: count("#errors tbody tr"),
                      text: document.getElementById("failures").textContent};
        set("op", "value", "ABS");
        seen.ops = texts("#matrix tbody td:first-child");
        set("dtype", "value", "float64");
        seen.filtered = texts("article h3");
        return seen;
        """,
    )
    assert (seen["title"], seen["images"]) == ("opmux conformance", 0)
    assert "</script><img src=x" in seen["text"]
    assert seen["failures"] == len(result["failures"])
    assert seen["red"] == len({(entry["op"], entry["dtype"]) for entry in result["failures"]})
    assert seen["errors"] > 5
    assert seen["ops"] == ["aten::abs", "aten::absolute"]
    assert seen["filtered"] == ["faulty aten::abs float64: wrong"]


@pytest.mark.parametrize("seed", range(20))
def test_right_kernels_that_round_otherwise_pass(test_plugins, seed):
    words = ["conform", "--load", test_plugins / "reordered.so", "--plugin", "reordered"]
    # The large cases take these plain kernels seconds, so only one seed has them.
    result = report(*words, "--seed", seed, *(["--max-elements", 0] if seed > 0 else ["--no-deep"]))
    assert result["plugins"][0]["passed"] > 5000


def test_one_fault_blames_one_op_and_dtype(faulty):
    result = report("conform", *only(faulty, "twice the bound"), status=1)
    assert [(entry["op"], entry["dtype"]) for entry in result["failures"]] == [
        ("aten::log", "float32")
    ]
    (log,) = (row for row in result["results"] if row["op"] == "aten::log")
    assert 7 < log["worst_ulp"] < 9
    text = opmux("conform", *only(faulty, "declines everything"), status=1).stdout
    assert "declined every case" in text
    assert "\033" not in text


@pytest.mark.parametrize("how", ["crash", "hang", "open"])
def test_a_plugin_that_dies_while_loading_is_charged_and_the_others_run(test_plugins, how):
    Path("c.toml").write_text("" if how == "open" else f"[plugins.faulty.options]\nstart = '{how}'")
    file = test_plugins / ("dies_on_open.so" if how == "open" else "faulty.so")
    result = report(
        "conform", "--load", file, "--config", "c.toml", "--op", "relu", "--timeout", 2, status=1
    )
    (failure,) = result["failures"]
    assert failure["plugin"] == ("dies_on_open.so" if how == "open" else "faulty")
    assert failure["check"] == "loading"
    counts = {plugin["name"]: plugin for plugin in result["plugins"]}
    assert counts[failure["plugin"]]["crashed"] == 1
    assert counts["simd"]["passed"] > 0


def test_a_rejected_file_is_warned_of_once():
    Path("libbroken.so").write_text("not a library")
    words = ["conform", "--op", "relu", "--dtype", "float32"]
    done = opmux(*words, status=1, OPMUX_PLUGIN_PATH=os.getcwd())
    assert done.stderr.count("libbroken.so was rejected") == 1
    assert "libbroken.so was rejected, and so not checked" in done.stdout


def test_counts_are_honest(test_plugins):
    (alone,) = report("conform", "--plugin", "portable", "--op", "flip")["plugins"]
    assert alone["passed"] == 0 < alone["self_compared"]
    naive = ["--load", test_plugins / "naive.so", "--plugin", "naive"]
    assert "no case ran" in opmux("conform", *naive, "--op", "exp", status=1).stdout
    assert "no case ran" in opmux("conform", *naive, "--dtype", "int8", status=1).stdout
    Path("off.toml").write_text("[plugins.scripted.options]\nmode = 'unavailable'")
    absent = ["--load", test_plugins / "scripted.so", "--config", "off.toml", "--op", "relu"]
    assert "there is no accelerator" in opmux("conform", *absent, status=2).stderr
    (failure,) = report("conform", *naive, status=1)["failures"]
    assert (failure["op"], failure["kind"]) == ("aten::relu", "declined")


def test_shards_make_up_the_whole_and_jobs_change_nothing():
    words = ["conform", "--op", "aten::*min*", "--dtype", "int8,float16", "--plugin", "portable"]
    whole = report(*words, "--jobs", 1)["results"]
    parts = [
        cell
        for i in (1, 2, 3)
        for cell in report(*words, "--shard", f"{i}/3", "--jobs", 3)["results"]
    ]
    assert sorted(parts, key=str) == sorted(whole, key=str)
    assert report(*words, "--seed", 1)["results"] != whole
    for shard in ("0/2", "3/2", "1", "1/2/3"):
        assert "I/N" in opmux(*words, "--shard", shard, status=2).stderr


def test_known_failures_keep_a_run_green_until_they_pass(faulty):
    known = Path("known.toml")
    words = ["conform", *only(faulty, "ignores alpha"), "--known-failures", known]
    known.write_text(
        '[[failure]]\nop = "aten::add.Tensor"\ndtype = "float32"\nreason = "alpha"', "utf-16"
    )
    result = report(*words)
    assert result["failures"] == []
    assert {entry["reason"] for entry in result["known_failures"]} == {"alpha"}
    assert result["plugins"][0]["known_failures"] > 0 == result["plugins"][0]["failed"]

    fixed = ["conform", "--plugin", "simd", "--op", "add.Tensor", "--known-failures", known]
    assert (
        "known.toml:1: this known failure now passes"
        in opmux(*fixed, "--dtype", "float32", status=1).stdout
    )
    opmux(*fixed, "--dtype", "int8")

    known.write_text('[[failure]]\nop = "add.Tensor"\nplugin = "another"\nreason = "r"')
    opmux(*words, status=1)
    for content, cause in (
        ('[[failure]]\nop = "add"', "lacks 'reason'"),
        ('[[failure]]\nop = "aten::nothing"\nreason = "r"', "matches no op"),
        ('[[failure]]\nop = "add"\nraeson = "r"', "did you mean 'reason'"),
        ("version = 2", "newer opmux"),
    ):
        known.write_text(content)
        assert cause in opmux(*words, status=2).stderr


def test_any_two_backends_can_be_compared(faulty):
    words = ["--op", "aten::exp", "--op", "aten::mm", "--dtype", "float32"]
    result = report("conform", "--plugin", "simd", "--reference", "onednn", *words)
    cells = {cell["op"]: cell for cell in result["results"]}
    assert cells["aten::mm"]["passed"] > 100
    assert cells["aten::exp"]["not_run"] > 0
    (itself,) = report("conform", "--plugin", "simd", "--reference", "simd", *words, status=1)[
        "plugins"
    ]
    assert itself["passed"] == 0 < itself["self_compared"]
    (failure,) = report(
        "conform",
        *faulty[:2],
        "--plugin",
        "simd",
        "--reference",
        "faulty",
        "--op",
        "relu",
        "--dtype",
        "float32",
        status=1,
    )["failures"]
    assert "nan" in failure["message"]


def test_exhaustive_tries_every_value():
    result = report(
        "conform", "--plugin", "simd", "--op", "tanh", "--dtype", "float16,bfloat16", "--exhaustive"
    )
    for cell in result["results"]:
        assert cell["exhaustive"]
        assert sum(cell["ulp_histogram"]) > 60000
        assert 0.4 < cell["worst_ulp"] < 1.01


def test_a_terminal_gets_a_progress_bar():
    reader, terminal = pty.openpty()
    subprocess.run(
        ["opmux", "conform", "--op", "neg", "--dtype", "int8"], stderr=terminal, check=True
    )
    assert b"###" in os.read(reader, 10000)
    assert opmux("conform", "--op", "neg", "--dtype", "int8").stderr == ""


def test_replay_and_the_reports_refuse_bad_files(faulty):
    (failure,) = report("conform", *only(faulty, "drops NaN"), status=1)["failures"]
    assert "--load" in opmux("replay", failure["case"], status=2).stderr
    arrays = arrays_of(failure)
    header = json.loads(arrays["case"].tobytes())
    huge = [{"tensor": header["args"][0]["tensor"] | {"strides": [2**40]}}]
    for change, cause in (
        ({"version": 2}, "newer opmux"),
        ({"args": huge}, "strides"),
        ({"check": "x"}, "unknown check"),
        ({"seed": "x"}, "damaged"),
        ({"threads": 1e115}, "where an integer belongs"),
    ):
        np.savez(
            "bad.npz",
            **arrays | {"case": np.frombuffer(json.dumps(header | change).encode(), np.uint8)},
        )
        assert cause in opmux("replay", "bad.npz", "--plugin", "portable", status=2).stderr
    np.savez("other.npz", x=[1])
    assert "no saved case" in opmux("replay", "other.npz", status=2).stderr
    assert "no folder" in opmux("conform", "--html", "missing/report.html", status=2).stderr
