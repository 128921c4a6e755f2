"""The GPU check's bundle, tried on portable from another folder."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def test_the_bundle_runs_by_itself_in_another_folder(tmp_path, test_plugins):
    archive = tmp_path / "bundle.tar.gz"
    subprocess.run(
        [sys.executable, ROOT / "scripts/bundle/pack.py", test_plugins.parent, archive], check=True
    )
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path / "far away", filter="data")
    bundle = (tmp_path / "far away" / "opmux-check").rename(tmp_path / "moved")
    for binary in [bundle / "bin" / "opmux", *bundle.rglob("*.so")]:
        libraries = subprocess.check_output(
            ["ldd", binary], text=True, env={"PATH": "/usr/bin:/bin"}
        )
        assert "not found" not in libraries
        assert str(ROOT) not in libraries

    small = ["--plugin", "portable", "--small", "--op", "aten::mm", "--model", "resnet50"]
    subprocess.run([sys.executable, bundle / "check.py", *small], cwd=tmp_path, check=True)
    report = json.loads((tmp_path / "opmux-check.json").read_text())
    steps = report["steps"]
    assert report["passed"]
    for name in ("suite on portable 1/1", "suite on simd 1/1", "suite on onednn 1/1", "triton"):
        assert steps[name]["result"]["plugins"][0]["passed"] > 0
    assert steps["compare resnet50.float32"]["result"]["counts"]["passed"] > 0
    assert "77" in steps["behaviour"]["items"]["a bad index"]["message"]
    assert len(steps["bridge"]["items"]["Mode bert.float32"]["errors"]) == 1
    assert "batch 2" in steps["graphs resnet50.bfloat16"]["items"].popitem()[1]
    assert sum("against_pytorch" in row for row in steps["kernels"]["items"].values()) > 60
    assert steps["models"]["items"]["resnet50.bfloat16"]["batch 2"]["errors"]["opmux"] > 0
    assert "onednn first" in steps["cpu models"]["items"]["resnet50.float32"]["batch 1"]["seconds"]


# It prints what check_items.py does, without the seconds that importing PyTorch takes.
ITEMS = """
import json, os, sys, time
names = ["first", "crash", "second", "hang", "last"][int(sys.argv[-1]) :]
print(json.dumps({name: {"status": "not run"} for name in names}), flush=True)
for name in names:
    print(json.dumps({name: {"status": "running", "found": 1}}), flush=True)
    if name == "crash":
        os._exit(3)
    if name == "hang":
        time.sleep(60)
    print(json.dumps({name: {"status": "passed"}}), flush=True)
"""


def test_a_crash_or_a_hang_loses_no_earlier_finding(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts/bundle")
    from check_steps import Report

    (tmp_path / "items.py").write_text(ITEMS)
    report = Report(tmp_path / "report.json", {})
    assert not report.run_items("items", str(tmp_path / "items.py"), [], deadline=3)
    assert not report.run("late", ["true"], deadline=3)

    written = json.loads((tmp_path / "report.json").read_text())
    assert (written["passed"], written["finished"]) == (False, False)
    items = written["steps"]["items"]["items"]
    statuses = ["passed", "failed", "passed", "timed out", "not run"]
    assert [item["status"] for item in items.values()] == statuses
    assert items["crash"]["found"] == 1
    assert "exit status was 3" in items["crash"]["error"]
    assert written["steps"]["late"]["status"] == "not run"
