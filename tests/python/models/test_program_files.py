"""What the loader makes of files and inputs that are wrong, or merely unusual."""

import copy
import json
import random
import zipfile

import pytest
import torch
from torch.export import Dim

import opmux

GRAPH = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(2, 4, 3)
        self.norm = torch.nn.BatchNorm2d(4)
        self.linear = torch.nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls.add_(1)
        y = self.norm(self.conv(x)).relu_().flatten(2).transpose(1, 2)
        y = torch.nn.functional.gelu(self.linear(y))
        y = torch.cond(y.sum() > 0, torch.sin, torch.cos, (y.contiguous(),))
        return (y @ y.transpose(1, 2) * 0.5).softmax(-1) @ y


def save(path, model, *args, **options):
    torch.export.save(torch.export.export(model.eval(), args, **options), path)
    return path


@pytest.fixture(scope="module")
def image():
    return torch.randn(2, 2, 5, 5, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def good(tmp_path_factory, image):
    path = tmp_path_factory.mktemp("files") / "small.pt2"
    return save(path, Small(), image, dynamic_shapes=({0: Dim("batch", max=8)},))


@pytest.fixture(scope="module")
def entries(good):
    with zipfile.ZipFile(good) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zipped(path, entries, root="small", compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(f"{root}/{name}", content)
    return path


def edited(entries, name, change):
    content = json.loads(entries[name])
    change(content)
    return entries | {name: json.dumps(content)}


def nodes(model):
    return model["graph_module"]["graph"]["nodes"]


def weight(index):
    return index["config"]["linear.weight"]


def refusal(runtime, path):
    with pytest.raises(opmux.FileError) as error:
        runtime.load(path)
    assert path.name in str(error.value)
    return str(error.value)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_file_that_was_zipped_anew_gives_the_same(
    runtime, good, entries, image, tmp_path, compression
):
    again = zipped(tmp_path / "modèle 1.zip", entries, "another name", compression)
    results = (torch.from_dlpack(runtime.load(path)(image)[0]) for path in (good, again))
    assert torch.equal(*results)


def test_every_truncation_is_refused(runtime, good, tmp_path):
    whole = good.read_bytes()
    for length in [0, 1, 3, *range(30, len(whole), len(whole) // 40), len(whole) - 1]:
        (tmp_path / "cut.pt2").write_bytes(whole[:length])
        assert "export" in refusal(runtime, tmp_path / "cut.pt2")


def test_one_wrong_bit_in_a_weight_is_found(runtime, good, entries, tmp_path):
    whole = bytearray(good.read_bytes())
    name = weight(json.loads(entries[WEIGHTS]))["path_name"]
    whole[whole.index(entries[f"data/weights/{name}"]) + 5] ^= 1
    (tmp_path / "flipped.pt2").write_bytes(whole)
    message = refusal(runtime, tmp_path / "flipped.pt2")
    assert "'linear.weight'" in message
    assert "checksum" in message


def rename_first_use(model):
    linear = next(node for node in nodes(model) if "linear" in node["target"])
    linear["inputs"][0]["arg"]["as_tensor"]["name"] = "ghost"


def nest_deeply(model):
    cond = next(node for node in nodes(model) if node["target"].endswith("cond"))
    inner = cond["inputs"][1]["arg"]["as_graph"]["graph"]
    leaf = copy.deepcopy(inner)
    for _ in range(40):
        deeper = copy.deepcopy(leaf)
        wrapped = [{"as_bool": False}, {"as_graph": {"graph": deeper}}, leaf["inputs"][0]]
        inner["nodes"] = [
            {
                "target": "torch.ops.higher_order.wrap_with_set_grad_enabled",
                "inputs": [{"arg": arg} for arg in wrapped],
                "outputs": leaf["outputs"],
            }
        ]
        inner = deeper


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (GRAPH, lambda m: m["schema_version"].update(major=9), "update opmux"),
        (GRAPH, rename_first_use, "'ghost', which is not defined"),
        (GRAPH, lambda m: nodes(m).reverse(), "not defined before"),
        (GRAPH, lambda m: m.pop("graph_module"), "damaged"),
        (GRAPH, nest_deeply, "limit of 32"),
        (WEIGHTS, lambda w: weight(w).update(use_pickle=True), "never opens a pickle"),
        (
            WEIGHTS,
            lambda w: weight(w)["tensor_meta"].update(storage_offset={"as_int": 1}),
            "outside",
        ),
        (
            WEIGHTS,
            lambda w: weight(w)["tensor_meta"].update(storage_offset={"as_int": -1}),
            "outside",
        ),
        (
            WEIGHTS,
            lambda w: weight(w)["tensor_meta"]["strides"][0].update(as_int=2**62),
            "overflow",
        ),
        (WEIGHTS, lambda w: weight(w)["tensor_meta"].update(dtype=31), "float8"),
        (WEIGHTS, lambda w: weight(w).update(path_name="../../x"), "lacks the entry"),
        (WEIGHTS, lambda w: w["config"].pop("linear.bias"), "lacks the weight 'linear.bias'"),
    ],
)
def test_a_wrong_record_is_named(runtime, entries, tmp_path, name, change, words):
    assert words in refusal(runtime, zipped(tmp_path / "bad.pt2", edited(entries, name, change)))


@pytest.mark.parametrize(
    ("replaced", "words"),
    [
        ({"data/weights/model.pt": b"\x80"}, "one pickle"),
        ({"data/weights/weight_0": b""}, "no data"),
        ({GRAPH: "[" * 100_000}, "limit of 512"),
        ({GRAPH: "{"}, "not valid JSON"),
        ({"byteorder": "big"}, "big-endian"),
    ],
)
def test_a_wrong_entry_is_named(runtime, entries, tmp_path, replaced, words):
    assert words in refusal(runtime, zipped(tmp_path / "bad.pt2", entries | replaced))


def test_a_newer_minor_schema_loads(runtime, entries, image, tmp_path):
    newer = edited(entries, GRAPH, lambda m: m["schema_version"].update(minor=99, more=1))
    assert runtime.load(zipped(tmp_path / "new.pt2", newer))(image)[0].shape == (2, 9, 4)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda path: torch.save({"w": torch.ones(2)}, path), "torch.save"),
        (lambda path: torch.save(1, path, _use_new_zipfile_serialization=False), "torch.save"),
        (lambda path: path.write_bytes(b"\x08\x0a\x12\x07pytorch\x1a\x042.14"), "ONNX"),
        (lambda path: path.write_bytes(b"\x02\0\0\0\0\0\0\0{}"), "safetensors"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs"),
        (lambda path: zipped(path, {"notes.txt": "hello"}), "not a .pt2"),
        (lambda path: path.mkdir(), "folder"),
        (lambda path: None, "No such file"),
    ],
)
def test_a_file_of_another_kind_is_recognised(runtime, tmp_path, write, words):
    write(tmp_path / "model.pt2")
    assert words in refusal(runtime, tmp_path / "model.pt2")


def places_in(record):
    keys = record if isinstance(record, dict) else range(len(record))
    for key in keys:
        if key not in ("metadata", "module_call_graph"):
            yield record, key
            if isinstance(record[key], (dict, list)):
                yield from places_in(record[key])


def test_a_graph_that_is_changed_at_random_gives_an_error_or_runs(
    runtime, entries, image, tmp_path
):
    chance = random.Random(7)
    odd = [None, -1, 0, 1, 3, 2**40, 0.5, "x", [], {}, {"as_none": True}, {"as_int": 1}]
    outcomes = set()

    def change(model):
        places = list(places_in(model))
        record, key = chance.choice(places)
        alike = [other[at] for other, at in places if at == key]
        record[key] = copy.deepcopy(chance.choice(chance.choice([odd, alike, alike])))

    for _ in range(400):
        path = zipped(tmp_path / "changed.pt2", edited(entries, GRAPH, change))
        try:
            runtime.load(path)(image)
            outcomes.add(None)
        except opmux.Error as error:
            outcomes.add(type(error))
    assert {None, opmux.FileError} <= outcomes


def test_one_message_names_all_that_is_lacking(test_plugins, tmp_path):
    class Needy(torch.nn.Module):
        def forward(self, x):
            return (
                torch.special.bessel_j0(x).sin().double().cos(),
                torch.special.airy_ai(x),
                torch.isnan(x),
                (x * 1j).exp(),
            )

    path = save(tmp_path / "needy.pt2", Needy(), torch.ones(3))
    only = opmux.Runtime(backends=["scripted"], plugins=[test_plugins / "scripted.so"])
    with pytest.raises(opmux.UnsupportedError) as error:
        only.load(path)
    for words in [
        *("aten::special_bessel_j0", "aten::special_airy_ai"),
        *("opmux.torch.export", "aten::sin float32"),
        *("aten::cos float64", "aten::_to_copy float32", "aten::ne.Tensor float32", "portable"),
        "aten::exp: does not take complex64",
    ]:
        assert words in str(error.value)


class Sized(torch.nn.Module):
    def forward(self, x, flag, y, pair, count):
        doubled = pair["z"] * 2 if pair["z"].shape[0] % 3 == 0 else pair["z"]
        return x + y[1:, None], doubled, count * x.shape[0] // -2, flag


@pytest.fixture(scope="module")
def sized(runtime, tmp_path_factory):
    rows = Dim("rows", min=3, max=9)
    shapes = ({0: rows}, None, {0: rows + 1}, {"z": {0: Dim.AUTO}}, Dim.DYNAMIC)
    args = (torch.ones(4, 2), True, torch.ones(5), {"z": torch.ones(6)}, 5)
    path = tmp_path_factory.mktemp("files") / "sized.pt2"
    return runtime.load(save(path, Sized(), *args, dynamic_shapes=shapes))


def test_sizes_and_numbers_vary_and_fixed_inputs_may_be_left_out(sized):
    x, y, z = torch.randn(2, 7).T, torch.randn(8), torch.randn(9)
    for results in sized(x, True, y, z, 3), sized(x, y, z, 3), sized(x, count=3, pair_z=z, y=y):
        assert torch.equal(torch.from_dlpack(results[0]), x + y[1:, None])
        assert results[2:] == (-11, True)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": torch.ones(10, 2), "y": torch.ones(11)}, "dim 0 of 'x' is 10, but .* at most 9"),
        ({"x": torch.ones(2, 2), "y": torch.ones(3)}, "at least 3"),
        ({"y": torch.ones(4)}, "'y' is 4, but must be 5, since dim 0 of 'x' is 4"),
        ({"x": torch.ones(4, 3)}, "fixed dim 1 at 2"),
        ({"x": torch.ones(4)}, "must have 2 dims"),
        ({"x": torch.ones(4, 2).double()}, "cast it to float32"),
        ({"x": 1.0}, "must be a tensor"),
        ({"pair_z": torch.ones(7)}, "holds only where"),
        ({"flag": False}, "fixed another value"),
        ({"count": 1.5}, "another type"),
        ({"cuont": 1}, "did you mean 'count'"),
    ],
)
def test_inputs_that_do_not_fit(sized, changes, words):
    inputs = {"x": torch.ones(4, 2), "y": torch.ones(5), "pair_z": torch.ones(6), "count": 5}
    with pytest.raises(opmux.UsageError, match=words):
        sized(**inputs | changes)


def test_a_wrong_count_of_inputs_shows_what_the_model_takes(runtime, good, image):
    program = runtime.load(good)
    for inputs, words in [((), "'x' is missing"), ((image, image), "too many")]:
        with pytest.raises(opmux.UsageError, match=rf"{words}.*x: float32\[\?, 2, 5, 5\]"):
            program(*inputs)


class Padded(torch.nn.Module):
    def forward(self, batch, **more):
        x = batch["pixel.values"] if more["y"].shape[0] % 2 == 0 else -batch["pixel.values"]
        return x.mean() if x.shape[0] % 4 == 0 else x.sum()


@pytest.mark.parametrize("strict", [False, True])
def test_guards_hold_however_the_export_names_their_inputs(runtime, tmp_path, strict):
    shapes = torch.export.ShapesCollection()
    x, y = torch.ones(8), torch.ones(6)
    shapes[x] = shapes[y] = {0: Dim.AUTO}
    options = {"kwargs": {"y": y}, "dynamic_shapes": shapes, "strict": strict}
    program = runtime.load(save(tmp_path / "m.pt2", Padded(), {"pixel.values": x}, **options))
    assert torch.from_dlpack(program(torch.ones(12), torch.ones(4))[0]) == 1
    for inputs in (torch.ones(10), y), (x, torch.ones(5)):
        with pytest.raises(opmux.UsageError, match="holds only where"):
            program(*inputs)


def test_a_written_input_must_not_overlap_another(runtime, tmp_path):
    class Writes(torch.nn.Module):
        def forward(self, x, y):
            return x.add_(1) * y

    program = runtime.load(save(tmp_path / "m.pt2", Writes(), torch.ones(2), torch.ones(2)))
    both = torch.zeros(3)
    with pytest.raises(opmux.UsageError, match="'x', which shares memory with 'y'"):
        program(both[1:], both[:2])
    assert not both.any()
