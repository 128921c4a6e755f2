"""The wheel, and a vendor's package, in a new virtual environment."""

import os
import re
import subprocess
import sys

import pytest
from strangers import MODEL, ROOT, SYSTEM_PATH, assert_stands_alone, require_toolchain, shell


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def follow_the_python_guide(folder, variables):
    kernels, program = blocks_of("python-guide.md", "python")
    (folder / "kernels.py").write_text(kernels)
    said = shell("".join(blocks_of("python-guide.md", "sh")), folder, **variables)
    assert re.search(r"^mine +cpu +[1-9]\d* +0 ", said, re.M)
    assert re.search(r"^aten::relu +float32 +mine ", said, re.M)
    (folder / "classify.py").write_text(program)
    on_numpy = shell("python classify.py", folder, **variables)
    (folder / "classify.py").write_text(program.replace('plugins=["kernels.py"]', ""))
    assert on_numpy == shell("python classify.py", folder, **variables)

    (folder / "python").mkdir()
    shipping = blocks_of("python-kernels.md", "sh")[-1] + "pip uninstall -y opmux-acme"
    assert re.search(
        r"^acme +cpu +[1-9]\d* +0 ", shell(shipping, folder / "python", **variables), re.M
    )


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

    follow_the_python_guide(tmp_path, variables)

    shipping = blocks_of("vendor-guide.md", "sh")[-1]
    script = f"""
        opmux new-plugin acme && cd acme
        {shipping}
        opmux conform --plugin acme
        python -c 'import opmux; print([p["name"] for p in opmux.Runtime().plugins()])'"""
    said = shell(script, tmp_path, PREFIX=package, **variables)
    assert re.search(r"^acme +cpu +[1-9]\d* +0 ", said, re.M)
    assert said.endswith("['acme', 'simd', 'onednn', 'portable']\n")

    audit = "pip install -q auditwheel==6.8.2 && auditwheel show opmux-*.whl"
    assert 'tag: "manylinux_2_39_x86_64"' in shell(audit, tmp_path, **variables)
