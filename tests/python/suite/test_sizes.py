"""The suite's large cases, --quick, and shards that split one op."""

from collections import Counter
from pathlib import Path

import pytest
from command import opmux, report
from planted import planted_in

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


def places_of(result):
    return {(failure["op"], failure["dtype"]) for failure in result["failures"]}


@pytest.fixture
def at_scale(test_plugins):
    def words(**options):
        lines = [f"{key} = '{value}'" for key, value in options.items()]
        Path("c.toml").write_text("\n".join(["[plugins.at_scale.options]", *lines]))
        load = ["--load", test_plugins / "at_scale.so", "--plugin", "at_scale"]
        return ["conform", *load, "--config", "c.toml", "--timeout", 120, "--no-deep"]

    return words


def test_faults_that_only_a_large_call_shows_are_caught(at_scale):
    planted = planted_in("at_scale.cpp")
    assert len(planted) >= 12
    words = [*at_scale(), *(f"--op={op}" for op, _ in planted.values())]
    assert places_of(report(*words, status=1)) == set(planted.values())
    assert report(*words, "--max-elements", 0)["failures"] == []


def test_a_large_failure_names_its_element_and_can_be_replayed(at_scale):
    words = [*at_scale(only="one launch for all batches"), "--op", "bmm"]
    (failure,) = report(*words, status=1)["failures"]
    assert "at [65535, 0, 0]" in failure["message"]
    opmux("replay", failure["case"], *words[1:3], status=1)
    opmux("replay", failure["case"], "--plugin", "portable")


def test_max_elements_leaves_out_only_what_is_larger(at_scale):
    words = [*at_scale(), "--op", "neg", "--max-elements", 2**22]
    assert places_of(report(*words, status=1)) == {("aten::neg", "int16")}
    assert "--max-elements" in opmux("conform", "--max-elements", -1, status=2).stderr


def test_quick_does_a_hundredth_of_the_arithmetic(at_scale):
    def work(file, *more):
        report(*at_scale(only="nothing", work=file), *more)
        totals = Counter()
        for line in Path(file).read_text().splitlines():
            op, count = line.split()
            totals[op] += int(count)
        return totals

    full, quick = work("full.txt"), work("quick.txt", "--quick")
    assert full.keys() == quick.keys() == {"mm", "neg", "softmax"}
    for op, total in full.items():
        assert quick[op] * 100 < total, op


def test_quick_catches_nine_in_ten_ordinary_faults(test_plugins):
    planted = planted_in("faulty/*.cpp")
    faulty = ["--load", test_plugins / "faulty.so", "--plugin", "faulty"]
    ops = {f"--op={op}" for op, _ in planted.values()}
    result = report("conform", *faulty, *ops, "--quick", "--timeout", 2, status=1)
    missed = [name for name, place in planted.items() if place not in places_of(result)]
    assert len(missed) * 10 <= len(planted), missed


def test_shards_split_one_op():
    words = ["conform", "--plugin", "simd", "--op", "mm", "--dtype", "float32"]
    words += ["--max-elements", 100000]
    (whole,) = report(*words)["results"]
    parts = [report(*words, "--shard", f"{i}/3")["results"][0]["passed"] for i in (1, 2, 3)]
    assert sum(parts) == whole["passed"]
    assert max(parts) < 0.6 * whole["passed"]


def test_a_part_of_an_op_neither_clears_a_known_failure_nor_passes_unchecked(
    at_scale, test_plugins
):
    Path("known.toml").write_text('[[failure]]\nop = "neg"\ndtype = "int16"\nreason = "chunks"')
    words = [*at_scale(), "--op", "neg", "--dtype", "int16", "--known-failures", "known.toml"]
    for part in (["--quick"], ["--max-elements", 0], ["--shard", "1/50"]):
        opmux(*words, *part)

    Path("only.toml").write_text("[plugins.faulty.options]\nonly = 'declines everything'")
    faulty = ["--load", test_plugins / "faulty.so", "--plugin", "faulty", "--config", "only.toml"]
    for part in (["--quick"], ["--shard", "2/50", "--no-deep"]):
        assert "declined every case" in opmux("conform", *faulty, *part, status=1).stdout
