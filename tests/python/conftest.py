import random
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import simd_runtimes
import strangers

import opmux


def pytest_addoption(parser):
    parser.addoption(
        "--all-samples", action="store_true", help="run all of OpInfo, not a seeded part"
    )


@pytest.fixture(autouse=True)
def seeded():
    """Gives a test the same random numbers, whichever tests its worker has run before."""
    random.seed(0)
    # A test file that does not import PyTorch should not wait for it.
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def portable():
    return opmux.Runtime(backends=["portable"])


@pytest.fixture(scope="session")
def runtime():
    """Default routing."""
    return opmux.Runtime()


@pytest.fixture(scope="session", params=simd_runtimes.INSTRUCTION_SETS)
def simd(request, tmp_path_factory):
    """simd and portable, once for each instruction set."""
    return simd_runtimes.runtime_up_to(request.param, tmp_path_factory.mktemp("simd"))


@pytest.fixture(scope="session")
def test_plugins():
    """The folder of the plugins that exist only for tests."""
    return Path(shutil.which("opmux")).parent.parent / "test-plugins"


@pytest.fixture(scope="session")
def installed(test_plugins, tmp_path_factory):
    """A tree that was installed in one place, and moved to another."""
    strangers.require_toolchain()
    first = tmp_path_factory.mktemp("first place")
    subprocess.run(["cmake", "--install", test_plugins.parent, "--prefix", first], check=True)
    return first.rename(first.with_name("moved"))


@pytest.fixture(scope="session")
def saved_architecture(request, tmp_path_factory):
    """Gives the file of an architecture's plain export, which all tests and workers share."""
    # These import PyTorch and transformers, which many tests do without.
    from architectures import build
    from model_checks import save

    own = tmp_path_factory.mktemp("architectures")
    # Each of xdist's workers has a base folder of its own, within that of the whole run.
    shared = own.parents[1] if hasattr(request.config, "workerinput") else own.parent

    def saved(name):
        file = shared / f"{name}.pt2"
        if not file.exists():
            case = build(name)
            # Another worker must not see a file that is half written.
            save(case.model, case.args, own / file.name).replace(file)
        return file

    return saved


@pytest.fixture
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# What the tests against PyTorch recorded, whichever worker ran them.
TOTALS = Counter()


def pytest_runtest_logreport(report):
    if report.when == "call":
        TOTALS.update(dict(report.user_properties))


def too_few_samples():
    """An entry that never reaches opmux is skipped, so a whole run must show that enough did."""
    whole_run = TOTALS["OpInfo: entries"] >= 700
    return whole_run and TOTALS["OpInfo: float32 samples that reached opmux"] <= 10_000


def pytest_sessionfinish(session):
    if too_few_samples():
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    for name, count in sorted(TOTALS.items()):
        terminalreporter.write_line(f"{count:>9}  {name}")
    if too_few_samples():
        terminalreporter.write_line("FAILED: over 10,000 float32 samples must reach opmux")
