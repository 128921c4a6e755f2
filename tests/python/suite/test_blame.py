"""A failure is charged to the kernel that ran, once, and shows what that kernel got."""

import re
import shlex
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from browser import evaluate_page
from command import opmux, report

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


@pytest.fixture
def conform(test_plugins):
    def words(*ops, large=False):
        chosen = [word for op in ops for word in ("--op", op)]
        chosen += ["--no-deep"] if large else ["--max-elements", 0]
        return ["conform", "--load", test_plugins / "culprits.so", "--plugin", "culprits", *chosen]

    return words


def places(entries):
    return [(entry["op"], entry["dtype"]) for entry in entries]


def test_a_failure_is_charged_by_its_routing_dtype(conform):
    result = report(*conform("sum.dim_IntList", large=True), status=1)
    assert places(result["failures"]) == [("aten::sum.dim_IntList", "float16")]
    cells = {cell["dtype"]: cell for cell in result["results"]}
    assert cells["float32"]["failed"] == 0 < cells["float32"]["passed"]
    assert cells["float32"]["worst_share_of_bound"] <= 1
    assert cells["float32"]["largest"]["elements"] > 1_000_000
    assert cells["float16"]["failed"] == result["plugins"][0]["failed"]

    # Only sum(float32, dtype=float16) shows it now, and shrinking must keep that argument.
    (failure,) = report(*conform("sum.dim_IntList"), "--dtype", "float32", status=1)["failures"]
    assert failure["dtype"] == "float16"
    assert re.fullmatch(r"\(float32\[.*float16\)", failure["call"])
    assert failure["arguments"].startswith("(self=float16[")
    assert failure["case"].endswith("culprits-sum.dim_IntList-float16.npz")


def test_forms_and_composites_are_folded_under_their_kernel(conform):
    words = conform("trunc", "fix", "frac", "sub", "le")
    result = report(*words, "--junit", "r.xml", "--html", "r.html", status=1)
    inherited = {entry["op"]: places(entry["inherited_by"]) for entry in result["failures"]}
    assert inherited == {
        "aten::trunc": [("aten::fix", "float32"), ("aten::frac", "float32")],
        "aten::le.Tensor": [("aten::le.Scalar", "int32")],
    }
    assert len(list(Path("opmux-failures").iterdir())) == len(result["failures"]) == 2
    (frac,) = (cell for cell in result["results"] if cell["op"] == "aten::frac")
    assert places(frac["charged_to"]) == [("aten::trunc", "float32")]
    assert "inherited by aten::fix, aten::frac" in opmux(*words, status=1).stdout

    suite = ET.parse("r.xml").getroot().find("testsuite")
    assert suite.get("failures") == "2"
    assert "aten::trunc" in suite.find("testcase[@name='aten::frac float32']/skipped").get(
        "message"
    )
    causes = evaluate_page(
        "r.html",
        """return [...document.querySelectorAll("#matrix .inherits a")].map(
             (link) => document.querySelector(link.hash + " h3").textContent);""",
    )
    assert sorted(causes) == [
        "culprits aten::le.Tensor int32: wrong",
        *["culprits aten::trunc float32: wrong"] * 2,
    ]


def test_a_composite_that_is_run_alone_still_names_the_wrong_one_of_its_kernels(conform):
    result = report(*conform("frac"), status=1)
    (failure,) = result["failures"]
    assert (failure["op"], failure["via"]) == ("aten::trunc", "aten::frac")
    assert {cell["op"] for cell in result["results"]} == {"aten::frac", "aten::trunc"}
    said = opmux(*shlex.split(failure["replay"])[1:], status=1).stdout
    assert "its aten::trunc float32 gets (self=float32[1]) -> float32[1]" in said


def test_a_failure_shows_the_arguments_that_the_kernel_got(conform):
    """The kernel takes neither numbers nor strides, so core makes a tensor of the number."""
    (failure,) = report(*conform("le.Scalar"), status=1)["failures"]
    assert (failure["op"], failure["via"]) == ("aten::le.Tensor", "aten::le.Scalar")
    assert re.fullmatch(
        r"\(self=int32(\[[1, ]*\]), other=int32\1\) -> bool\1", failure["arguments"]
    )
    assert "the kernel got (self=" in opmux(*conform("le.Scalar"), status=1).stdout


@pytest.mark.parametrize("seed", range(3))
def test_shrinking_keeps_the_error_gross(conform, seed):
    (failure,) = report(*conform("_softmax"), "--seed", seed, status=1)["failures"]
    with np.load(failure["case"]) as saved:
        assert saved["self"].size <= 64
    got, wanted = map(
        float, re.search(r"is (\S+), but should be ([^,]+)", failure["message"]).groups()
    )
    assert not abs(got - wanted) < 1e-3 * wanted


def known(*entries):
    Path("known.toml").write_text(
        "".join(
            f'[[failure]]\nop = "{op}"\ndtype = "{dtype}"\nreason = "r"\n' for op, dtype in entries
        )
    )
    return ["--known-failures", "known.toml"]


def test_a_known_failure_of_a_kernel_covers_all_that_inherits_it(conform):
    listed = known(("aten::trunc", "float32"), ("aten::sum.dim_IntList", "float16"))
    words = conform("trunc", "frac", "sum.dim_IntList")
    assert len(report(*words, *listed)["known_failures"]) == 2
    for shard in ("1/2", "2/2"):
        opmux(*words, *listed, "--shard", shard)


def test_a_list_that_names_where_a_failure_shows_still_holds(conform):
    both = known(("aten::trunc", "float32"), ("aten::frac", "float32"))
    opmux(*conform("trunc", "frac"), *both)
    both = known(("aten::sum.dim_IntList", "float16"), ("aten::sum.dim_IntList", "float32"))
    opmux(*conform("sum.dim_IntList"), *both)

    only_frac = known(("aten::frac", "float32"))
    opmux(*conform("frac"), *only_frac)
    result = report(*conform("frac", "trunc"), *only_frac, status=1)
    assert places(result["failures"]) == [("aten::trunc", "float32")]
    assert result["objections"] == []
