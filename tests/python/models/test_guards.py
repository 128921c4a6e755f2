"""A program takes just the inputs that its export allows, and knows them by their own names."""

import ast
import collections
import dataclasses
import json
import math
import random
import zipfile

import pytest
import torch
from exported import Functional
from torch.export import Dim
from torch.utils import _pytree as pytree

import opmux

GRAPH = "models/model.json"
AUTO = Dim.AUTO


def save(path, model, *args, **options):
    torch.export.save(torch.export.export(model, args, **options), path)
    return path


def all_dynamic(args, kwargs=None):
    shapes = torch.export.ShapesCollection()
    for leaf in pytree.tree_leaves((args, kwargs)):
        if isinstance(leaf, torch.Tensor):
            shapes[leaf] = dict.fromkeys(range(leaf.dim()), AUTO)
    return shapes


def result_or_none(program, *inputs):
    try:
        return torch.from_dlpack(program(*inputs)[0])
    except opmux.UsageError:
        return None


BRANCHES = {
    "max": lambda a, b: max(a, b) < 7,
    "min": lambda a, b: min(a, b) < 7,
    "round": lambda a, b: round(a / 4) == 2,
    "digits": lambda a, b: round(a / b, 1) > 1.25,
    "root": lambda a, b: torch.sym_sqrt(a * b) < 6,
    "power": lambda a, b: (a * b) ** 0.5 < 6,
    "whole power": lambda a, b: 2**a > b * 9,
    "and": lambda a, b: a & (a - 1) != 0,
    "or": lambda a, b: a | b == 6,
    "xor": lambda a, b: a ^ b == 2,
    "shifts": lambda a, b: (a << 2) >> 3 == b - 1,
    "tiny": lambda a, b: a * 1e-7 < 8e-7,
    "is_integer": lambda a, b: (a / 3).is_integer(),
    "choice": lambda a, b: torch.sym_ite(a > b, a, b) < 7,
    "logic": lambda a, b: (a > 8) | ((b < 6) & (a != 5)),
    "ceil": lambda a, b: math.ceil(a / 4) == math.floor(b / 2),
    "negative": lambda a, b: (b - a) // 3 == -1,
    "sine": lambda a, b: torch._sym_sin(a * 1.0) < 0,
    "log2": lambda a, b: torch._sym_log2(a * 1.0) < 3,
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_on_sizes_admits_just_the_sizes_that_take_it(runtime, tmp_path, name):
    test = BRANCHES[name]
    model = Functional(lambda x: x + 1 if test(*x.shape) else x - 1)
    x = torch.zeros(6, 4)
    program = runtime.load(save(tmp_path / "m.pt2", model, x, dynamic_shapes=all_dynamic(x)))
    sizes = [(a, b) for a in range(2, 14) for b in range(2, 14)]
    admitted = [size for size in sizes if result_or_none(program, torch.zeros(size)) is not None]
    assert admitted == [size for size in sizes if test(*size) == test(6, 4)] != sizes


@dataclasses.dataclass
class Fields:
    A: torch.Tensor
    a: torch.Tensor


class Opaque:
    """The file does not hold the names of its parts."""

    def __init__(self, left, right):
        self.left, self.right = left, right


Pair = collections.namedtuple("Pair", "p P")
torch.export.register_dataclass(Fields, serialized_type_name="test_guards.Fields")
pytree._register_namedtuple(Pair, serialized_type_name="test_guards.Pair")
pytree.register_pytree_node(
    Opaque,
    lambda it: ([it.left, it.right], None),
    lambda parts, _: Opaque(*parts),
    serialized_type_name="test_guards.Opaque",
    flatten_with_keys_fn=lambda it: (
        [(pytree.GetAttrKey(key), value) for key, value in vars(it).items()],
        None,
    ),
)


class Named(torch.nn.Module):
    def forward(self, X, x, d, fields, pair, opaque, *rest, input, é, **more):
        leaves = [X, x, *d.values(), fields.A, fields.a, *pair, opaque.left, opaque.right, *rest]
        leaves += [more["Mask"], input, more["mask"], é]
        # Each input has a remainder of its own, so a guard on the wrong one shows.
        sums = [t.sum() if t.shape[0] % 50 == at + 2 else -t.sum() for at, t in enumerate(leaves)]
        return torch.stack(sums)


@pytest.mark.parametrize("strict", [False, True])
def test_guards_and_keywords_find_inputs_by_their_own_names(runtime, tmp_path, strict):
    keys = ["a-b", "a_b", "it's", "q\"'\\]", "clé\u200b", 3]
    names = ["X", "x", *(f"d_{key}" for key in keys), "fields_A", "fields_a", "pair_p", "pair_P"]
    names += ["opaque_left", "opaque_right", "rest_0", "rest_1", "Mask", "input", "mask", "é"]
    flat = [torch.ones(at + 2) for at in range(len(names))]
    nested = dict(zip(keys, flat[2:8], strict=True)), Fields(*flat[8:10]), Pair(*flat[10:12])
    args = *flat[:2], *nested, Opaque(*flat[12:14]), *flat[14:16]
    kwargs = dict(zip(names[16:], flat[16:], strict=True))
    options = {"kwargs": kwargs, "dynamic_shapes": all_dynamic(args, kwargs), "strict": strict}
    exported = torch.export.export(Named(), args, **options)
    exported.example_inputs = None
    torch.export.save(exported, tmp_path / "m.pt2")
    program = runtime.load(tmp_path / "m.pt2")
    assert list(program.input_names) == names
    for at, name in enumerate(names):
        given = dict(zip(names, flat, strict=True)) | {name: torch.ones(at + 52)}
        assert torch.from_dlpack(program(**given)[0]).tolist() == [len(t) for t in given.values()]
        with pytest.raises(opmux.UsageError, match="holds only where"):
            program(**given | {name: torch.ones(at + 3)})


def test_an_input_also_answers_to_the_name_that_pytorch_shows(runtime, tmp_path):
    model = Functional(lambda d: d["Pixel.values"] + 1)
    program = runtime.load(save(tmp_path / "m.pt2", model, {"Pixel.values": torch.ones(1)}))
    assert program.input_names == ("inputs_0_Pixel.values",)
    assert program(inputs_0_pixel_values=torch.ones(1))[0].tolist() == [2]


@pytest.mark.parametrize("strict", [False, True])
def test_a_guard_finds_an_input_whose_example_another_was_a_view_of(runtime, tmp_path, strict):
    model = Functional(lambda part, whole: part.sum() + (1 if whole.shape[0] % 2 == 0 else -1))
    whole = torch.zeros(8, 5)
    args = whole[:3], whole
    options = {"dynamic_shapes": all_dynamic(args), "strict": strict}
    program = runtime.load(save(tmp_path / "m.pt2", model, *args, **options))
    assert result_or_none(program, torch.zeros(5, 5), torch.zeros(4, 5)) == 1
    assert result_or_none(program, torch.zeros(4, 5), torch.zeros(5, 5)) is None


@pytest.mark.parametrize("strict", [False, True])
def test_guards_on_the_strides_of_the_example_do_not_bind(runtime, tmp_path, strict):
    x = torch.zeros(4, 8)[:, :6]
    options = {"dynamic_shapes": all_dynamic(x), "strict": strict}
    program = runtime.load(save(tmp_path / "m.pt2", Functional(lambda x: x + 1), x, **options))
    for other in torch.rand(3, 5), torch.rand(5, 3).T:
        assert torch.equal(result_or_none(program, other), other + 1)


def test_sizes_that_derive_from_others_are_checked(runtime, tmp_path):
    class Derived(torch.nn.Module):
        def forward(self, a, b, c, d, both):
            return a.sum() + b.sum() + (torch.cat([c, d]) + both).sum()

    rows = Dim("rows", min=3, max=9)
    shapes = [{0: size} for size in (2 * rows + 1, 3 * rows, AUTO, AUTO, AUTO)]
    args = map(torch.ones, (9, 12, 2, 3, 5))
    program = runtime.load(save(tmp_path / "m.pt2", Derived(), *args, dynamic_shapes=shapes))
    assert result_or_none(program, *map(torch.ones, (11, 15, 4, 2, 6))) == 38
    for sizes, words in [
        ((10, 12, 2, 3, 5), "'a' is 10, which the export does not allow, unlike 9"),
        ((9, 15, 2, 3, 5), "'b' is 15, but must be 12, since dim 0 of 'a' is 9"),
        ((21, 30, 2, 3, 5), "'a' is 21, but the export allows at most 19"),
        ((9, 12, 2, 4, 5), "'both' is 5, but must be 6, since dim 0 of '[cd]' is . and dim 0"),
    ]:
        with pytest.raises(opmux.UsageError, match=words):
            program(*map(torch.ones, sizes))


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    class Plain(torch.nn.Module):
        def forward(self, x, a, b):
            return x.relu(), a + b

    shapes = {0: AUTO}, Dim.DYNAMIC, Dim.DYNAMIC
    path = tmp_path_factory.mktemp("guards") / "m.pt2"
    with zipfile.ZipFile(save(path, Plain(), torch.ones(4), 5, 6, dynamic_shapes=shapes)) as file:
        return {name.partition("/")[2]: file.read(name) for name in file.namelist()}


@pytest.fixture
def written(entries, tmp_path):
    """Saves the model of `entries`, with no ranges, after a change to its graph."""

    def write(change):
        model = json.loads(entries[GRAPH]) | {"range_constraints": {}}
        change(model)
        with zipfile.ZipFile(tmp_path / "changed.pt2", "w") as file:
            for name, content in (entries | {GRAPH: json.dumps(model)}).items():
                file.writestr(f"m/{name}", content)
        return tmp_path / "changed.pt2"

    return write


def with_guards(*guards):
    return lambda model: model.update(guards_code=guards)


ATOMS = [*("L['a']", "L['b']") * 4, "L['x'].size()[0]", "0", "1", "2", "7", "True", "0.5", "2.5"]
ATOMS += ["1e-07", "0.1", "9007199254740993", "9007199254740992.0", "9223372036854775807"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "&", "|", "^"]
OPERATORS += ["<", "<=", ">", ">=", "==", "!=", "and", "or"]
FORMS = [f"@ {operator} @" for operator in OPERATORS] * 2
FORMS += ["(@)", "(not @)", "-@", "+@", "~@", "(@ if @ else @)", "(@ ** 2)", "((@) ** -1)"]
FORMS += ["(2 ** 0.5 ** 2)", "((@) << 3)", "(@ >> 70)", "(@ >> 1)", "round(@, 1)", "round(@, -1)"]
FORMS += [f"{name}(@, @)" for name in ("max", "min", "torch.sym_max", "torch.sym_min")]
FORMS += [f"{name}(@)" for name in ("abs", "round", "torch.sym_float", "torch._sym_sqrt")]
FORMS += [f"math.{name}(@)" for name in ("floor", "ceil", "trunc", "sqrt")]
FORMS += ["torch.sym_float(@).is_integer()"]


def random_expression(chance, depth):
    if depth == 0:
        return chance.choice(ATOMS)
    first, *rest = chance.choice(FORMS).split("@")
    return first + "".join(random_expression(chance, chance.randrange(depth)) + p for p in rest)


def evaluated(source, inputs):
    """None where Python raises."""
    try:
        return eval(source, {"L": inputs, "math": math, "torch": torch})
    except (ArithmeticError, TypeError, ValueError):
        return None


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # ~True
def test_a_guard_means_what_it_means_in_python(runtime, written):
    chance = random.Random(0)
    outcomes = collections.Counter()
    for _ in range(1200):
        source = random_expression(chance, 4)
        inputs = {"x": torch.ones(3)} | {key: chance.randint(-30, 30) for key in "ab"}
        parts = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.expr))
        values = [evaluated(ast.unparse(node), inputs) for node in parts]
        if any(isinstance(x, int | float) and abs(x) > 1e36 for x in values):
            continue
        wanted = values[0]
        guard = f"({source}) or True" if wanted is None else f"({source}) == {wanted!r}"
        program = runtime.load(written(with_guards(guard)))
        refused = result_or_none(program, *inputs.values()) is None
        assert refused == (wanted is None), (guard, inputs)
        outcomes[type(wanted)] += 1
    assert min(outcomes[kind] for kind in (bool, int, float, type(None))) > 50


@pytest.mark.parametrize(
    "guard",
    [
        "1 < L['a'] <= L['b'] != 7",
        "L['a'] == 0 or L['b'] % L['a'] == 1",
        "-L['a'] ** 2 == -25",
        "2 ** L['b'] * 9223372036854775807 > 10 ** 20",
        "IsNonOverlappingAndDenseIndicator(L['a'], 2, 1, L['b'] - 1) == 1",
        "math.log2(L['a']) < math.inf != math.nan",
        " + ".join(["L['a']"] * 1000) + " == 5000",
    ],
    ids=lambda guard: guard[:30],
)
def test_guards_of_other_forms(runtime, written, guard):
    program = runtime.load(written(with_guards(guard)))
    names = torch.fx.experimental.symbolic_shapes.SYMPY_INTERP
    outcomes = set()
    for a, b in [(5, 6), (0, 6), (4, 7), (7, 2), (-5, 1)]:
        try:
            holds = eval(guard, names | {"L": {"a": a, "b": b}})
        except ValueError:
            holds = False
        assert (result_or_none(program, torch.ones(2), a, b) is not None) == holds
        outcomes.add(holds)
    assert outcomes == {False, True}


def test_a_float_input_is_guarded(runtime, written):
    def change(model):
        text = json.dumps(model).replace(
            '{"as_sym_int": {"as_name": "b"}}', '{"as_sym_float": {"as_name": "b"}}'
        )
        model.update(json.loads(text), guards_code=["___as_tensor(L['b']).item() * 2 < 1.5"])
        number = {"expr_str": "Symbol('zf0', real=True)", "hint": {"as_float": 0.5}}
        model["graph_module"]["graph"]["sym_float_values"]["b"] = {"as_expr": number}

    program = runtime.load(written(change))
    assert program(torch.ones(2), 1, 0.625)[1] == 1.625
    assert result_or_none(program, torch.ones(2), 1, 0.75) is None


def with_size(source):
    def change(model):
        size = model["graph_module"]["graph"]["tensor_values"]["x"]["sizes"][0]
        size["as_expr"]["expr_str"] = source

    return change


def with_range(source):
    return lambda model: model.update(range_constraints={source: {"min_val": 3, "max_val": 9}})


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (with_guards("math.gamma(L['a']) > 2"), "guard math.gamma.*'math.gamma' is unknown"),
        (with_guards("L['X'].size()[0] > 2"), "other than an input's size"),
        (with_guards("L['flat_args'][3] > 2"), "other than an input's size"),
        (with_guards("L['x'].item() > 2"), "other than an input's size"),
        (with_guards("L['x'] > 2"), "'x' is no real number"),
        (with_guards("L['x'].size()[1] > 2"), "'x' has no such dim"),
        (with_guards("L['a'] >"), "expected a name or a number at the end"),
        (with_guards("L['a'] in (1, 2)"), "expected an operator at 'in"),
        (with_guards("L['a'] < " + "9" * 40), "limit of 128 bits"),
        (with_guards("(" * 201 + "1" + ")" * 201), "limit of 200"),
        (with_guards("-" * 500_000 + "1"), "limit of 200"),
        (with_guards("1+" * 2**19 + "1"), "limit of 1048576 bytes"),
        (with_guards(*(f"{n}" + "+1" * 500_000 for n in range(3))), "limit of 2000000"),
        (with_size("Gamma(Symbol('s0'))"), "size Gamma.*unknown"),
        (with_range("Gamma(s0)"), "range of Gamma.*unknown"),
    ],
)
def test_a_condition_that_cannot_be_checked_is_refused_at_load(runtime, written, change, words):
    with pytest.raises(opmux.FileError, match=words):
        runtime.load(written(change))


def widened(count):
    """Each of `count` inputs has a size, a range, a guard, a node and an output of its own."""

    def change(model):
        module = model["graph_module"]
        graph, call = module["graph"], module["module_call_graph"][0]["signature"]
        relu = next(node for node in graph["nodes"] if "relu" in node["target"])
        types = {}
        for n in range(count):
            size = {"as_expr": {"expr_str": f"Symbol('s{n}')", "hint": {"as_int": 4}}}
            types[f"x{n}"] = types[f"y{n}"] = graph["tensor_values"]["x"] | {"sizes": [size]}
        xs, ys = ([{"as_tensor": {"name": f"{x}{n}"}} for n in range(count)] for x in "xy")
        graph.update(inputs=xs, outputs=ys, tensor_values=types)
        graph["nodes"] = [
            {"target": relu["target"], "inputs": [{"name": "self", "arg": x}], "outputs": [y]}
            for x, y in zip(xs, ys, strict=True)
        ]
        module["signature"] = {
            "input_specs": [{"user_input": {"arg": x}} for x in xs],
            "output_specs": [{"user_output": {"arg": y}} for y in ys],
        }
        named = {f"k{n}": 0 for n in range(count)}
        call["in_spec"] = pytree.treespec_dumps(pytree.tree_structure(((named,), {})))
        call["out_spec"] = pytree.treespec_dumps(pytree.tree_structure(named))
        model["guards_code"] = [f"L['x']['k{n}'].size()[0] % 2 == 0" for n in range(count)]
        model["range_constraints"] = {f"s{n}": {"min_val": 2, "max_val": 9} for n in range(count)}

    return change


def test_a_graph_with_thousands_of_inputs_guards_and_outputs_loads(runtime, written):
    assert runtime.load(written(widened(5_000))).input_names[-1] == "x_k4999"


def test_outputs_keep_their_keys(runtime, tmp_path):
    model = Functional(lambda x: (x + 1, {"Y": x + 2, "z": [x + 3, Pair(x + 4, x + 5)], "z_0": -x}))
    program = runtime.load(save(tmp_path / "m.pt2", model, torch.ones(2)))
    names = ["out0", "Y", "z_0_1", "z_1_p", "z_1_P", "z_0"]
    assert [output["name"] for output in program.outputs] == names
