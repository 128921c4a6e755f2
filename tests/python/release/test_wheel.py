"""The wheel, and a vendor's package, in a new virtual environment."""

import os
import re
import subprocess
import sys

import pytest
from strangers import MODEL, ROOT, SYSTEM_PATH, assert_stands_alone, require_toolchain, shell


@pytest.mark.alone
def test_the_wheel_and_a_vendors_package(tmp_path):
    require_toolchain()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    # pip keeps what it needs to reach its index.
    ours = ("PYTHONPATH", "CC", "CXX", "CMAKE_PREFIX_PATH")
    variables = {name: value for name, value in os.environ.items() if name not in ours}
    building = variables | {"SOURCE": ROOT}
    shell('env/bin/pip wheel --no-deps "$SOURCE"', tmp_path, **building)
    variables |= {"PATH": f"{tmp_path}/env/bin:{SYSTEM_PATH}", "MODEL": MODEL}
    shell("pip install --no-index opmux-*.whl", tmp_path, **variables)
    package = next(tmp_path.glob("env/lib/*/site-packages/opmux"))
    assert_stands_alone(package)

    shipping = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/vendor-guide.md").read_text(), re.S)[-1]
    script = f"""
        opmux new-plugin acme && cd acme
        {shipping}
        opmux conform --plugin acme
        python -c 'import opmux; print([p["name"] for p in opmux.Runtime().plugins()])'"""
    said = shell(script, tmp_path, PREFIX=package, **variables)
    assert re.search(r"^acme +cpu +[1-9]\d* +0 ", said, re.M)
    assert said.endswith("['acme', 'simd', 'onednn', 'portable']\n")
