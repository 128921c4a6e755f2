"""The suite catches the faults of tests/plugins/reported."""

import json
import subprocess

import pytest
from reported import FAULTS

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

MISSED = {
    # It needs a product of 4 * 10^10 terms, on which a plain kernel would count as hung.
    "large_split_k",
    # It needs a transform of 2^23 points, which takes the reference too long.
    "four_step",
    # Right kernels that keep the squares' sum in float32, as Welford's method does, overflow too.
    "deviations_overflow",
    # The bound of a sum allows one running float32 total, which both of these keep.
    "one_accumulator",
    "sequential_scan",
}


def missed_among(faults, test_plugins, *flags):
    missed = []
    for plugin, dtype in sorted({(fault.plugin, fault.routing_dtype) for fault in faults}):
        own = [f for f in faults if (f.plugin, f.routing_dtype) == (plugin, dtype)]
        words = ["opmux", "conform", "--load", test_plugins / f"{plugin}.so", "--plugin", plugin]
        words += ["--dtype", dtype, *(f"--op={fault.op}" for fault in own), *flags]
        words += ["--no-cases", "--timeout", "120", "--json"]
        done = subprocess.run(words, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr
        blamed = {failure["op"] for failure in json.loads(done.stdout)["failures"]}
        missed += [fault for fault in own if fault.op not in blamed]
    return missed


def test_the_suite_catches_all_but_the_listed_faults(test_plugins):
    # A quick run has only cases of the full one, and spares that most of the faults.
    left = missed_among(FAULTS, test_plugins, "--quick")
    assert {fault.name for fault in missed_among(left, test_plugins)} == MISSED
