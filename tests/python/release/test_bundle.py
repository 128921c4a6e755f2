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

    check = [sys.executable, bundle / "check.py", "--plugin", "portable", "--op", "aten::exp"]
    subprocess.run(check, cwd=tmp_path, check=True)
    steps = json.loads((tmp_path / "opmux-check.json").read_text())["steps"]
    assert steps["suite on simd"]["result"]["plugins"][0]["passed"] > 0
    assert len(steps["benchmark"]["result"]["rows"]) > 30
