"""The check of core's layers, which `./dev lint` runs, finds what it should."""

import runpy

from strangers import ROOT

upward_includes = runpy.run_path(ROOT / "scripts/layers.py")["upward_includes"]


def test_an_upward_include_and_a_stray_file_are_named(tmp_path):
    files = {
        "tensor/low.cpp": '#include "base/log.hpp"\n#include "call/dispatch.hpp"\n',
        "call/high.cpp": '#include "tensor/storage.hpp"\n#include "support/file.hpp"\n',
        "misc/stray.cpp": "",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(content)
    assert upward_includes(tmp_path) == [
        "misc/stray.cpp is in no layer",
        "tensor/low.cpp includes call/dispatch.hpp, which is not in its layer or below",
    ]
