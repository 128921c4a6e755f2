"""opmux bench and opmux tune. Nothing here depends on how fast anything is."""

from pathlib import Path

import pytest
import tomllib
from command import opmux, report

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


def test_bench_takes_ops_dtypes_and_shapes():
    rows = report(
        "bench",
        "--op",
        "aten::exp",
        "--op",
        "_softmax",
        "--dtype",
        "bf16,float32",
        "--shape",
        "3,40",
        "--shape",
        "100",
    )["rows"]
    assert len({(row["op"], row["dtype"], tuple(row["shape"])) for row in rows}) == 8
    row = next(
        row
        for row in rows
        if (row["op"], row["dtype"], row["shape"]) == ("aten::exp", "float32", [100])
    )
    simd = row["plugins"]["simd"]
    assert (row["unit"], row["ceiling"] > 0) == ("GB/s", True)
    assert simd["rate"] == pytest.approx(800 / simd["seconds"] / 1e9)

    (row,) = report("bench", "--op", "aten::mm", "--shape", "4x5x6", "--plugin", "onednn")["rows"]
    assert (row["unit"], row["call"]) == ("GFLOP/s", "(float32[4, 5], float32[5, 6])")
    assert row["plugins"]["onednn"]["rate"] == pytest.approx(
        240 / row["plugins"]["onednn"]["seconds"] / 1e9
    )
    (row,) = report("bench", "--op", "aten::tril", "--shape", "11,13")["rows"]
    assert row["call"].startswith("(float32[11, 13]")
    assert "another --shape" in opmux("bench", "--op", "aten::mm", "--shape", "4", status=2).stderr


def test_tune_routes_around_a_plugin_that_fails_and_keeps_its_options(test_plugins, tmp_path):
    (tmp_path / 'odd "folder"').mkdir()
    plugin = tmp_path / 'odd "folder"' / "faulty.so"
    plugin.write_bytes((test_plugins / "faulty.so").read_bytes())
    Path("base.toml").write_text(
        "device_graphs = false\ndevice_cache_mib = 7\nsubgraph_cache = 'kept'\n"
        "[plugins.faulty.options]\nonly = 'drops NaN'"
    )
    done = opmux(
        "tune",
        "--load",
        plugin,
        "--config",
        "base.toml",
        "--op",
        "relu",
        "--op",
        "aten::mm",
        "--dtype",
        "float32",
        "-o",
        "tuned.toml",
    )
    assert "fail the suite" in done.stderr
    text = Path("tuned.toml").read_text()
    assert "# faulty is left out" in text
    assert "elements: " in text
    config = tomllib.loads(text)
    assert config["plugins"]["faulty"]["options"] == {"only": "drops NaN"}
    for op, plugins in (
        ("aten::relu", {"simd", "portable"}),
        ("aten::mm", {"onednn", "simd", "portable"}),
    ):
        routes = [route for route in config["route"] if route.get("op") == op + ".default"]
        assert all(set(route["use"]) == plugins for route in routes)
        assert ["max_elements" in route for route in routes] == [True] * (len(routes) - 1) + [False]
        assert report("explain", op, "--config", "tuned.toml")["chosen"] == routes[0]["use"][0]
    (plugin.parent / "sibling.so").write_bytes((test_plugins / "dies_on_open.so").read_bytes())
    assert report("plugins", "--config", "tuned.toml")["plugins"][0]["name"] == "faulty"
    assert "portable" in config["route"][-1]["use"]
    assert "faulty" not in config["route"][-1]["use"]
    assert "torchao::quantize_affine.default" in config["route"][-1]["op"]
    assert config["device_graphs"] is False
    assert config["device_cache_mib"] == 7
    assert config["subgraph_cache"] == str(Path("kept").absolute())
    assert "no folder" in opmux("tune", "-o", "missing/tuned.toml", status=2).stderr
