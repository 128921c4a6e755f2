"""A subgraph is compiled for each set of sizes, and kept in bounded memory and on disk."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from exported import Functional
from graph_backends import fuser_config
from model_checks import assert_matches, eager, save
from torch import nn

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

CONFIG, JOURNAL = Path("opmux.toml"), Path("journal")


def events():
    """What the plugin has done since the last time, to graphs of several nodes."""
    lines = JOURNAL.read_text().splitlines() if JOURNAL.exists() else []
    JOURNAL.unlink(missing_ok=True)
    return Counter(line.split()[0] for line in lines if not line.endswith(" 1"))


def of_any_length(function, **options):
    model = Functional(function)
    shapes = (({0: torch.export.Dim("rows")},),)
    path = save(model, (torch.randn(3, 4),), Path("model.pt2"), dynamic_shapes=shapes)
    program = opmux.Runtime(config=fuser_config(CONFIG, journal=JOURNAL, **options)).load(path)

    def check(rows):
        x = torch.randn(rows, 4)
        assert_matches(program(x), eager(model, x))

    return check


def test_each_set_of_sizes_is_compiled_once_and_few_are_kept():
    check = of_any_length(lambda x: x.tanh().reshape(x.size(0) * 2, 2).relu())
    assert events() == {}
    for rows in [2, 3, 2, 3, 2, 1]:
        check(rows)
    assert events() == {"compiled": 3}
    for rows in range(4, 44):
        check(rows)
        # A size that stays in use is not compiled again.
        check(2)
    assert events() == {"compiled": 40, "released": 27}
    # Its binding is still there, but its graph is not.
    check(3)
    assert events() == {"compiled": 1, "released": 1}


def test_a_backend_that_takes_any_sizes_compiles_once():
    check = of_any_length(lambda x: x.tanh().relu(), any_sizes="true")
    for rows in [2, 5, 9, 2, 5]:
        check(rows)
    assert events() == {"compiled": 1}


def test_the_nodes_run_one_by_one_at_sizes_that_the_backend_refuses():
    check = of_any_length(lambda x: x.tanh().relu(), max_elements=20)
    for rows in [5, 6, 0, 6, 0, 5]:
        check(rows)
    assert events() == {"compiled": 1}


def test_threads_share_the_compiled_graphs():
    check = of_any_length(lambda x: x.tanh().relu())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [2 + turn * 7 % 23 for turn in range(200)]))


def load_through_disk(model, **options):
    x = torch.randn(2, 4)
    path = save(model, (x,), Path("model.pt2"))
    settings = {"journal": JOURNAL, "compatibility": "chip 1"} | options
    config = fuser_config(CONFIG, before="subgraph_cache = 'kept/graphs'", **settings)
    assert_matches(opmux.Runtime(config=config).load(path)(x), eager(model, x))
    return set(events()) - {"released"}


def test_the_disk_cache_serves_only_the_same_graph_for_the_same_backend():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    assert load_through_disk(model) == {"compiled"}
    assert load_through_disk(model) == {"restored"}
    (entry,) = Path("kept/graphs").iterdir()
    whole = entry.read_bytes()
    stale = bytes([whole[0] ^ 1]) + whole[1:]
    for damaged in (b"", whole[:20], whole[:-1], whole[:-1] + b"?", whole + b"0", stale):
        entry.write_bytes(damaged)
        assert load_through_disk(model) == {"compiled"}
        assert entry.read_bytes() == whole
    assert load_through_disk(model, compatibility="chip 2") == {"compiled"}
    with torch.no_grad():
        model[0].weight[3, 3] += 1
    assert load_through_disk(model, compatibility="chip 2") == {"compiled"}
    assert load_through_disk(model, compatibility="chip 2") == {"restored"}


def test_a_cache_that_cannot_be_written_is_only_a_warning(capfd):
    Path("kept").write_text("mine")
    assert load_through_disk(nn.Sequential(nn.Linear(4, 4), nn.ReLU())) == {"compiled"}
    assert "cannot save a subgraph of fuser" in capfd.readouterr().err
    assert Path("kept").read_text() == "mine"
    with pytest.raises(opmux.Error, match=r"opmux.toml:3.*subgraph_cache.*kept is not a folder"):
        opmux.Runtime(config=fuser_config(CONFIG, before="subgraph_cache = 'kept'"))
