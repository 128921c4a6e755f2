import shutil
from pathlib import Path

import pytest

import opmux


def pytest_addoption(parser):
    parser.addoption(
        "--all-samples", action="store_true", help="run all of OpInfo, not a seeded part"
    )


@pytest.fixture(scope="session")
def portable():
    return opmux.Runtime(backends=["portable"])


@pytest.fixture(scope="session")
def runtime():
    """Default routing."""
    return opmux.Runtime()


def pytest_terminal_summary(terminalreporter):
    """Adds up the counts that the tests against PyTorch recorded, whichever worker ran them."""
    totals = {}
    for reports in terminalreporter.stats.values():
        for report in reports:
            if getattr(report, "when", None) == "call":
                for name, count in report.user_properties:
                    totals[name] = totals.get(name, 0) + count
    for name, count in sorted(totals.items()):
        terminalreporter.write_line(f"{count:>9}  {name}")


@pytest.fixture(scope="session")
def test_plugins():
    """The folder of the plugins that exist only for tests."""
    return Path(shutil.which("opmux")).parent.parent / "test-plugins"
