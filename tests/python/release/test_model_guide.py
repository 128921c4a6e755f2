"""The code and the commands of docs/model-guide.md run, and do what the page says."""

import re
from pathlib import Path

import numpy
import pytest
import torch
from command import bash, python
from strangers import ROOT, shell

GUIDE = (ROOT / "docs/model-guide.md").read_text()


def blocks(heading, language):
    section = GUIDE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The folder that the first two steps have filled, and the model as they leave it."""
    folder, names = tmp_path_factory.mktemp("guide"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for heading in "Export", "Quantise":
            (code,) = blocks(heading, "python")
            exec(code, names)
    return folder, names["model"]


@pytest.fixture(autouse=True)
def in_its_folder(exported, monkeypatch):
    monkeypatch.chdir(exported[0])


def test_the_quantised_file_is_about_a_third_of_the_size():
    assert 0.3 < Path("model-int8.pt2").stat().st_size / Path("model.pt2").stat().st_size < 0.37


def test_python_runs_it_without_pytorch():
    (code,) = blocks("Run it from Python", "python")
    python(f"import sys\nsys.modules['torch'] = None\n{code}")


def test_the_commands():
    heading = "Run it from the command line"
    inspected, ran, compared = (bash(f"set -e\n{script}") for script in blocks(heading, "sh"))
    assert [inspected.stdout] == blocks(heading, "text")
    assert ran.stdout.startswith("out0 = float32[2, 4] ")
    numpy.testing.assert_allclose(numpy.load("scores.npy"), numpy.load("expected.npy"), atol=1e-5)
    rows = re.findall(r"^(\w+::\w+) +float32 +\w+ +(\d+) ", ran.stdout + ran.stderr, re.MULTILINE)
    assert rows == [("opmux::quantized_linear", "2")]
    assert compared.stdout.endswith("No divergence.\n")


def test_the_cpp_application(exported, installed):
    folder, model = exported
    (source,) = blocks("Run it from C++", "cpp")
    (folder / "main.cpp").write_text(source)
    install, build_and_run = blocks("Run it from C++", "sh")
    # The tree that is already installed stands in for the one that this command would build.
    assert install == "./dev install ~/opmux\n"
    (folder / "opmux").symlink_to(installed)
    scores = [float(line) for line in shell(build_and_run, folder).splitlines()]
    numpy.testing.assert_allclose(scores, model(torch.ones(1, 256))[0].tolist(), atol=1e-5)
