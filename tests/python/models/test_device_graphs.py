"""On a device that can capture, a program's launches become graphs, and it must still be right."""

import collections
import copy
import io
import itertools
import threading

import numpy as np
import pytest
import torch
from exported import Functional
from model_checks import assert_matches, eager
from torch import nn
from torch.export import Dim
from torch.nn import functional

import opmux

# Enough runs for a program to be recorded, to see what moves, and to be captured.
WARM = 6


class Device:
    """A runtime with the test device, and what it has asked of that."""

    def __init__(self, test_plugins, folder, top="", plugins=(), **options):
        folder.mkdir()
        self._journal = folder / "journal"
        self._journal.touch()
        lines = [f"{key} = '{value}'" for key, value in options.items()]
        config = [top, "[plugins.late.options]", f"journal = '{self._journal}'", *lines]
        (folder / "opmux.toml").write_text("\n".join(config))
        files = [test_plugins / f"{name}.so" for name in ("late", *plugins)]
        self.runtime = opmux.Runtime(config=folder / "opmux.toml", plugins=files)

    def load(self, model):
        return self.runtime.load(model, device="ext")

    def put(self, tensor):
        return self.runtime.call("aten::_to_copy", tensor, device="ext")

    def lines(self):
        """Those that the device has written since the last time."""
        lines = self._journal.read_text().splitlines()
        self._journal.write_text("")
        return lines

    def events(self):
        return collections.Counter(line.split()[0] for line in self.lines())


@pytest.fixture
def make_device(test_plugins, tmp_path):
    numbers = itertools.count()
    return lambda *top, **options: Device(
        test_plugins, tmp_path / str(next(numbers)), *top, **options
    )


def saved(model, *args, **options):
    file = io.BytesIO()
    torch.export.save(torch.export.export(copy.deepcopy(model), args, **options), file)
    return file.getvalue()


def mix(x):
    """Several kernels, with numbers that the device must be given."""
    return torch.softmax(x.cumsum(-1) * 0.3, -1).flip(-1) + 2


def layers(x, y, weight):
    hidden = mix(x @ weight) * y
    return mix(hidden), hidden.sum(0), x[1:]


LAYERS = Functional(layers, weight=torch.linspace(-1, 1, 16).reshape(4, 4))


@pytest.fixture(scope="module")
def model():
    rows = {0: Dim("rows", min=3)}
    return saved(LAYERS, torch.ones(5, 4), torch.ones(5, 4), dynamic_shapes=((rows, rows),))


def run_and_check(device, program, rows=3, times=WARM):
    """Each run has new inputs, and all their outputs are kept until the last has been queued."""
    calls = [(torch.randn(rows, 4), torch.randn(rows, 4)) for _ in range(times)]
    results = [program(*map(device.put, call)) for call in calls]
    assert_matches(results, [eager(LAYERS, *call) for call in calls])


@pytest.mark.parametrize("memory", ["", "exact"])
def test_a_run_is_one_replay_whatever_its_addresses(make_device, model, monkeypatch, memory):
    monkeypatch.setenv("OPMUX_DEVICE_MEMORY", memory)
    device = make_device()
    program = device.load(model)
    run_and_check(device, program)
    device.events()
    run_and_check(device, program, times=10)
    events = device.events()
    assert (events["replay"], events["kernel"], events["capture"]) == (10, 0, 0)


def test_tensors_that_stay_are_not_copied_and_no_number_is_uploaded(make_device, model):
    device = make_device()
    program = device.load(model)
    x, y = torch.randn(3, 4), torch.randn(3, 4)
    inputs = device.put(x), device.put(y)
    program(*inputs)
    device.events()
    for _ in range(WARM):
        program(*inputs)
    assert device.events()["upload"] == 0
    x = torch.randn(3, 4)
    device.runtime.call("aten::copy_", inputs[0], x)
    device.events()
    outputs = program(*inputs)
    events = device.events()
    # Only the two results may have moved.
    assert events.pop("copy", 0) <= 2
    assert events == {"replay": 1}
    assert_matches(outputs, eager(LAYERS, x, y))
    # An input may begin to move at any time.
    run_and_check(device, program)


def test_inputs_may_be_on_the_cpu_have_gaps_or_overlap(make_device, model):
    device = make_device()
    program = device.load(model)
    for turn in range(2 * WARM):
        wide = torch.randn(3, 9)
        there = device.put(wide)
        starts = turn % 3, turn % 5
        x, y = (device.runtime.call("aten::slice", there, 1, at, at + 4) for at in starts)
        on_cpu = [wide[:, at : at + 4] for at in starts]
        assert_matches([program(x, y), program(*on_cpu)], [eager(LAYERS, *on_cpu)] * 2)
    assert device.events()["replay"] >= 2 * WARM


def update(x, cache, total):
    total.add_(mix(x + total).sum(0))
    cache[:, ::2].add_(mix(x)[:, :2])
    return mix(cache) * total


def test_buffers_and_inputs_are_updated_in_place_for_each_instance(make_device):
    module = Functional(update, total=torch.zeros(4))
    device = make_device()
    first = device.load(saved(module, torch.ones(3, 4), torch.zeros(3, 4)))
    users = [
        (program, device.put(torch.zeros(3, 4)), copy.deepcopy(module), torch.zeros(3, 4))
        for program in (first, first.instance())
    ]
    for turn in range(3 * WARM):
        device.events()
        for program, ours, twin, theirs in users:
            if turn == 2 * WARM:
                program.reset()
                twin.total.zero_()
            x = torch.randn(3, 4)
            assert_matches([program(x, ours), ours], [eager(twin, x, theirs), theirs])
    events = device.events()
    assert (events["replay"], events["kernel"]) == (2, 0)


def test_addresses_that_never_settle_cost_few_captures(make_device):
    module = Functional(lambda x: x.add_(mix(x)).sum())
    device = make_device()
    program = device.load(saved(module, torch.ones(3, 4)))
    inputs = [torch.randn(3, 4) for _ in range(40)]
    there = list(map(device.put, inputs))
    for ours, theirs in zip(there, inputs, strict=True):
        for _ in range(2):
            assert_matches([program(ours), ours], [eager(module, theirs), theirs])
    assert 0 < device.events()["capture"] < 10


def test_bad_data_is_reported_from_a_replay(make_device):
    module = Functional(lambda x, index: mix(mix(x).index_select(0, index)))
    x, good, bad = torch.randn(3, 4), torch.tensor([2, 0]), torch.tensor([1, 3])
    device = make_device()
    program = device.load(saved(module, x, good))
    kept = [program(x, good) for _ in range(WARM)]
    device.runtime.synchronize()
    device.events()
    (spoiled,) = program(x, bad)
    assert device.events()["kernel"] == 0
    seen = []

    def ask_first():
        with pytest.raises(opmux.KernelError) as error:
            device.runtime.synchronize()
        seen.append(str(error.value))

    (other := threading.Thread(target=ask_first)).start()
    other.join()
    with pytest.raises(opmux.KernelError, match=r"index_select.*out of range"):
        spoiled.tolist()
    assert "index_select" in seen[0]
    assert_matches([kept, program(x, good)], [eager(module, x, good)] * (WARM + 1))


def test_threads_capture_and_replay_beside_each_other(make_device, model):
    device = make_device()
    program = device.load(model)
    finished = []

    def work(rows):
        run_and_check(device, program, rows, times=40)
        finished.append(rows)

    threads = [threading.Thread(target=work, args=(3 + at % 2,)) for at in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(finished) == 4
    assert device.events()["replay"] > 80


def test_graphs_follow_a_growing_arena_and_go_with_their_bindings(make_device, model, monkeypatch):
    # Freed memory then faults, rather than being reused.
    monkeypatch.setenv("OPMUX_DEVICE_MEMORY", "exact")
    device = make_device()
    program = device.load(model)
    for rows in (3, 200, 3):
        run_and_check(device, program, rows)
    events = device.events()
    assert events["capture"] - events["release_graph"] == 2
    for rows in range(4, 70):
        run_and_check(device, program, rows, times=2)
    events += device.events()
    assert events["capture"] == events["release_graph"]
    run_and_check(device, program)
    x, y = torch.randn(3, 4), torch.randn(3, 4)
    outputs = program(x, y)
    del program
    assert_matches(outputs, eager(LAYERS, x, y))
    events += device.events()
    assert events["capture"] == events["release_graph"]


def select_by_data(x):
    scores = mix(x)
    best = scores[scores > 2.25].sum()
    return mix(scores * best), torch.nonzero(x > 0)


def test_nodes_that_depend_on_the_data_run_between_graphs(make_device):
    module = Functional(select_by_data)
    device = make_device()
    program = device.load(saved(module, torch.randn(3, 4)))
    for _ in range(2 * WARM):
        x = torch.randn(3, 4) * 3
        device.events()
        assert_matches(program(x), eager(module, x))
    assert device.events()["replay"] == 2


def draw(x):
    rows = mix(x)[None, None]
    attended = functional.scaled_dot_product_attention(rows, rows, rows)
    noisy = mix(attended + torch.rand_like(attended))
    return mix(functional.scaled_dot_product_attention(noisy, noisy, noisy, dropout_p=0.5))


def test_random_ops_draw_anew_and_as_they_would_without_graphs(make_device):
    x = torch.randn(6, 4)
    model = saved(Functional(draw), x)
    results = []
    for setting, replays in ("true", 3), ("false", 0):
        device = make_device(f"device_graphs = {setting}")
        program = device.load(model)
        results.append([str(program(x)[0].tolist()) for _ in range(2 * WARM)])
        device.events()
        program(x)
        assert device.events()["replay"] == replays
    assert results[0] == results[1]
    assert len(set(results[0])) == 2 * WARM


def test_a_trip_through_the_host_runs_between_graphs(make_device):
    module = Functional(lambda x: mix(torch.erf(mix(x) - 2)))
    device = make_device("host_fallback = true", without="aten::erf")
    program = device.load(saved(module, torch.randn(3, 4)))
    for _ in range(2 * WARM):
        x = torch.randn(3, 4)
        device.events()
        assert_matches(program(x), eager(module, x))
    assert device.events()["replay"] == 2
    assert [(row["op"], row["count"]) for row in device.runtime.fallbacks()] == [
        ("aten::erf", 2 * WARM)
    ]


def test_another_plugins_kernel_runs_between_graphs(make_device, capfd):
    x = torch.randn(3, 4)
    device = make_device(plugins=["guest"], without="aten::erf")
    program = device.load(saved(Functional(lambda x: mix(torch.erf(mix(x)))), x))
    for _ in range(2 * WARM):
        device.events()
        program(x)
    assert device.events()["replay"] == 2
    assert capfd.readouterr().err.count("guest: called") == 2 * WARM


def test_the_debug_log_sees_every_kernel(make_device, model, monkeypatch, capfd):
    monkeypatch.setenv("OPMUX_LOG", "debug")
    device = make_device()
    run_and_check(device, device.load(model))
    assert device.events()["capture"] == 0
    assert capfd.readouterr().err.count("aten::cumsum float32 -> late") == 2 * WARM


@pytest.mark.parametrize("quirk", ["scratch", "prepares"])
def test_a_graph_keeps_its_scratch_and_prepared_state(make_device, model, monkeypatch, quirk):
    monkeypatch.setenv("OPMUX_DEVICE_MEMORY", "exact")
    device = make_device(quirk=quirk)
    program = device.load(model)
    run_and_check(device, program, times=2 * WARM)
    x, y = torch.randn(3, 4), torch.randn(3, 4)
    outputs = program(x, y)
    del program
    assert_matches(outputs, eager(LAYERS, x, y))
    assert device.events()["replay"] > WARM


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"failing": "begin"}, "no capture can begin"),
        ({"failing": "end", "quirk": "prepares"}, "no capture can end"),
        ({"quirk": "waits"}, "cannot be synchronised"),
        ({"quirk": "declines"}, "its kernel declined"),
        ({"copies": "false"}, "cannot upload"),
    ],
)
def test_a_capture_that_fails_leaves_plain_runs(make_device, model, capfd, options, reason):
    device = make_device(**options)
    run_and_check(device, device.load(model), times=2 * WARM)
    assert device.events()["replay"] == 0
    (warning,) = capfd.readouterr().err.splitlines()
    assert reason in warning


@pytest.mark.parametrize("with_norms", [False, True])
def test_images_and_filters_are_channels_last(make_device, with_norms):
    def block(inputs):
        return nn.Conv2d(inputs, 4, 3), nn.BatchNorm2d(4) if with_norms else nn.Tanh(), nn.ReLU()

    module, x = nn.Sequential(*block(3), *block(4), *block(4)).eval(), torch.randn(2, 3, 9, 9)
    device = make_device()
    program = device.load(saved(module, x))
    device.events()
    (result,) = program(x)
    lines = device.lines()
    assert lines.count("kernel aten::convolution channels_last channels_last") == 3
    # One copy is for the input, and one gives the output PyTorch's layout.
    assert lines.count("kernel aten::_to_copy") + lines.count("copy") == 2
    assert result.strides == eager(module, x).stride()
    np.testing.assert_allclose(result.numpy(), eager(module, x), atol=1e-5)
