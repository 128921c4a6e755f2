"""Every report says what was run, on what, and how far its cases went."""

import os
import platform
import xml.etree.ElementTree as ET

import pytest
from browser import evaluate_page
from command import opmux, report

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


def test_each_format_has_the_versions_the_machine_the_seed_and_the_largest_case(test_plugins):
    file = test_plugins / "culprits.so"
    words = ["conform", "--load", file, "--plugin", "culprits", "--op", "sub.Tensor", "--seed", 41]
    words.append("--no-deep")
    result = report(*words, "--junit", "r.xml", "--html", "r.html")
    assert opmux("--version").stdout.split()[1] == result["versions"]["opmux"]
    assert result["versions"]["abi"].startswith("1.")
    assert result["machine"]["cores"] == len(os.sched_getaffinity(0))
    assert platform.release() in result["machine"]["system"]
    assert (result["seed"], result["selection"]) == (41, "--op sub.Tensor --no-deep")
    (plugin,) = result["plugins"]
    assert plugin["version"] == "2.7 <rc>"
    assert file.samefile(plugin["file"])
    largest = result["results"][0]["largest"]
    assert largest["elements"] > 140_000
    assert largest["longest_dim"] > 8192

    junit = ET.parse("r.xml").getroot()
    properties = {entry.get("name"): entry.get("value") for entry in junit.iter("property")}
    assert properties["seed"] == "41"
    shown = {
        "text": opmux(*words).stdout,
        "junit": " ".join([*properties.values(), *junit.itertext()]),
        "page": evaluate_page("r.html", "return document.body.innerText;"),
    }
    facts = [*result["versions"].values(), result["machine"]["cpu"], result["machine"]["system"]]
    for name, text in shown.items():
        for fact in (*facts, "2.7 <rc>", plugin["file"], "--op sub.Tensor", largest["call"]):
            assert fact in text, name
        assert name == "junit" or "seed 41" in text


def test_the_reference_is_said_to_be_compared_with_itself():
    words = ["conform", "--op", "neg", "--op", "exp", "--dtype", "float32", "--quick"]
    result = report(*words, "--plugin", "portable", "--junit", "r.xml", "--html", "r.html")
    (note,) = result["notes"]
    (counts,) = result["plugins"]
    assert "no independent check" in note
    assert f"{counts['self_compared']} self-compared" in note
    assert f"{counts['passed']} passes compare it with its own code in float64" in note
    assert note in opmux(*words, "--plugin", "portable").stdout
    assert note in [entry.get("value") for entry in ET.parse("r.xml").iter("property")]
    assert note in evaluate_page("r.html", "return document.body.innerText;")
    assert report(*words, "--plugin", "simd")["notes"] == []
