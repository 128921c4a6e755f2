"""Archives of several programs, which share equal weights and the buffers that one updates."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from command import opmux as command
from command import python, report
from exported import Functional, archive_of
from strangers import ROOT, shell

import opmux

pytestmark = [
    pytest.mark.usefixtures("in_temporary_folder"),
    pytest.mark.filterwarnings("ignore:No complete tensor found"),
]

X = torch.tensor([1.0, 2.0])


def program_of(function, example=X, **buffers):
    return torch.export.export(Functional(function, **buffers), (example,))


def adder(total):
    return program_of(lambda x, total: total.add_(x) * 1, total=total)


def reader(total):
    return program_of(lambda x, total: (total + 1) * x, total=total)


def values(program, x=X):
    return program(x)[0].tolist()


@pytest.fixture(scope="module")
def archive():
    def look_up(index, total):
        return total.add_(1).index_select(0, index)

    return archive_of(
        add=adder(torch.zeros(2)),
        functional=adder(torch.zeros(2)).run_decompositions(),
        read=reader(torch.zeros(2)),
        view=program_of(lambda x, total: total.view(2), total=torch.zeros(2)),
        lookup=program_of(look_up, torch.tensor([0]), total=torch.zeros(2)),
        apart=program_of(lambda x, other: other.add_(x) * 1, other=torch.zeros(2)),
        plain=program_of(lambda x, zeros: zeros + x, zeros=torch.zeros(2)),
    )


@pytest.mark.parametrize(("device", "optimize"), [("cpu", True), ("cpu", False), ("ext", True)])
def test_a_buffer_that_one_updates_is_state_in_all(archive, test_plugins, device, optimize):
    runtime = opmux.Runtime(plugins=test_plugins / "late.so")
    programs = runtime.load_all(archive, device, optimize)
    assert list(programs) == ["add", "apart", "functional", "lookup", "plain", "read", "view"]
    assert values(programs["read"]) == [1, 2]
    assert values(programs["add"]) == [1, 2]
    (seen,) = programs["view"](X)
    assert values(programs["functional"]) == [2, 4]
    assert values(programs["read"]) == [3, 10]
    assert seen.tolist() == [1, 2]
    # These were saved with the same bytes as the shared buffer.
    assert values(programs["apart"]) == [1, 2]
    assert values(programs["plain"]) == [1, 2]

    programs["read"].reset()
    assert values(programs["add"]) == [1, 2]
    assert values(programs["apart"]) == [2, 4]


def test_a_failed_run_stops_those_that_share_until_a_reset(runtime, archive):
    programs = runtime.load_all(archive)
    with pytest.raises(opmux.KernelError):
        programs["lookup"](torch.tensor([9]))
    with pytest.raises(opmux.UsageError, match=r"call reset\(\)"):
        programs["read"](X)
    assert values(programs["apart"]) == [1, 2]
    programs["add"].reset()
    assert values(programs["lookup"], torch.tensor([1])) == [1]


def test_an_instance_or_a_second_load_shares_no_buffer(runtime, archive):
    programs = runtime.load_all(archive)
    programs["add"](X)
    for other in programs["add"].instance(), runtime.load(archive, name="add"):
        assert [values(other) for _ in range(2)] == [[1, 2], [2, 4]]
        other.reset()
    assert values(programs["read"].instance()) == [1, 2]
    assert values(programs["read"]) == [2, 6]


def test_a_program_outlives_those_that_it_shared_with(runtime, archive):
    programs = runtime.load_all(archive)
    programs["add"](X)
    read = programs["read"]
    del programs
    assert values(read) == [2, 6]
    read.reset()
    assert values(read) == [1, 2]


def test_programs_that_share_take_turns(runtime, archive):
    programs = runtime.load_all(archive)
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda name: values(programs[name])[0], ["add", "functional"] * 300)
    assert sorted(totals) == list(range(1, 601))


def test_sharing_follows_buffers_that_are_views_of_one_storage(runtime):
    def views():
        whole = torch.zeros(2, 2)
        return {"whole": whole, "row": whole[1]}

    programs = runtime.load_all(
        archive_of(
            a=program_of(lambda x, row: row * x, row=views()["row"]),
            b=program_of(lambda x, whole, row: whole * x, **views()),
            c=program_of(lambda x, whole: whole.add_(x) * 1, whole=views()["whole"]),
        )
    )
    programs["c"](X)
    assert values(programs["a"]) == [1, 4]
    assert values(programs["b"]) == [[1, 4], [1, 4]]


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (torch.zeros(1), r"is float32\[2\], not float32\[1\]"),
        (torch.zeros(2, dtype=torch.int32), r"is float32\[2\], not int32\[2\]"),
        (torch.ones(2), "has other contents"),
        (torch.zeros(4)[2:], "has another layout"),
    ],
)
def test_a_shared_buffer_must_be_saved_alike(runtime, other, difference):
    content = archive_of(add=adder(torch.zeros(2)), read=reader(other))
    with pytest.raises(opmux.FileError, match=f"'add' and 'read' .* 'total', which {difference}"):
        runtime.load_all(content)
    assert values(runtime.load(content, name="read")) == ((other + 1) * X).tolist()


def test_buffers_that_are_one_in_only_some_programs_are_refused(runtime):
    both = torch.zeros(2)
    tied = Functional(lambda x, k: k.add_(x) * 1, k=both, v=both)
    apart = program_of(lambda x, k, v: k + v + x, k=torch.zeros(2), v=torch.zeros(2))
    with pytest.raises(opmux.FileError, match="shares its memory with other buffers"):
        runtime.load_all(archive_of(apart=apart, tied=torch.export.export(tied, (X,))))


def test_weights_that_nobody_updates_may_differ_under_one_name(runtime):
    torch.manual_seed(0)
    tables = [torch.randn(4096, 2) for _ in range(2)]
    tables = [tables[0], tables[0].clone(), tables[1], tables[0].clone(), tables[1].clone()]
    tables[3][-1, -1] += 1
    content = archive_of(**{f"p{i}": reader(table) for i, table in enumerate(tables)})
    for program, table in zip(runtime.load_all(content).values(), tables, strict=True):
        assert values(program) == ((table + 1) * X).tolist()


def test_equal_weights_are_held_and_packed_once():
    size = 16 << 20
    layer = torch.nn.Linear(2048, 2048, bias=False)
    program = torch.export.export(layer, (torch.ones(64, 2048),))
    Path("m.pt2").write_bytes(archive_of(**dict.fromkeys("abcde", program)))
    code = """
        import resource, sys, opmux
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
        rt = opmux.Runtime(threads=1)
        if sys.argv[2] == "no room":
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        programs = rt.load_all("m.pt2") if sys.argv[1] == "all" else {0: rt.load("m.pt2", name="a")}
        x = rt.call("ones", [64, 2048])
        assert len({float(program(x)[0][0, 0]) for program in programs.values()}) == 1
        print(resident())
    """
    for room in "room", "no room":
        one, five = (int(python(code, which, room).stdout) for which in ("one", "all"))
        assert five - one < size / 2


def test_a_weight_that_several_ops_use_is_packed_once():
    def several(x, w):
        fused = torch.nn.functional.linear(x, w).relu()
        return fused, x @ w.t(), torch.addmm(fused, x, w.t(), alpha=2)

    weight = torch.ones(6144, 2048)
    x = torch.ones(4, 2048)
    programs = {"one": lambda x, w: (x @ w.t(),), "several": several}
    archive = archive_of(**{name: program_of(f, x, w=weight) for name, f in programs.items()})
    Path("m.pt2").write_bytes(archive)
    code = """
        import resource, opmux
        rt = opmux.Runtime(backends=["simd", "portable"], threads=1)
        programs = rt.load_all("m.pt2")
        for name, expected in ("one", [2048]), ("several", [2048, 2048, 3 * 2048]):
            results = programs[name](rt.call("ones", [4, 2048]))
            assert [float(result[3, -1]) for result in results] == expected
            print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize())
    """
    after_one, after_several = map(int, python(code).stdout.split())
    assert after_several - after_one < weight.nbytes / 2


def test_a_program_is_chosen_by_its_name(runtime, archive):
    with pytest.raises(opmux.FileError, match=r"several programs \(add, apart, .*give the name"):
        runtime.load(archive)
    with pytest.raises(opmux.UsageError, match="no program 'raed'; did you mean 'read'"):
        runtime.load(archive, name="raed")
    content = archive_of(first=reader(torch.zeros(2)), model=reader(torch.ones(2)))
    assert values(runtime.load(content)) == [2, 4]


def test_an_error_names_the_program_that_it_is_about():
    content = archive_of(
        good=program_of(lambda x: x.view(1, 2)), bad=program_of(lambda x: x.cumsum(0))
    )
    with pytest.raises(opmux.UnsupportedError, match="the program 'bad': "):
        opmux.Runtime(backends=["onednn"]).load_all(content)


def test_the_command_picks_a_program(archive):
    Path("m.pt2").write_bytes(archive)
    (output,) = report("run", "m.pt2", "--program", "read", "[3.0,4]")["outputs"]
    assert output["values"] == [3, 4]
    assert "several programs" in command("run", "m.pt2", "[3.0,4]", status=2).stderr
    assert "empty" in command("run", "m.pt2", "[3.0,4]", "--program", "", status=2).stderr


def test_a_c_application_shares_buffers(archive, installed, tmp_path):
    Path("m.pt2").write_bytes(archive)
    Path("n.pt2").write_bytes(archive_of(model=program_of(lambda x: (None, x.sum().item(), 3))))
    links = f"-L{installed}/lib -lopmux -Wl,-rpath,{installed}/lib,--allow-shlib-undefined"
    source = ROOT / "tests/python/support/archive_host.c"
    script = (
        f"cc -std=c99 -Wall -Werror -I{installed}/include {source} {links}; ./a.out m.pt2 n.pt2"
    )
    assert shell(script, tmp_path).splitlines() == [
        "add: 1 2",
        "read: 2 6",
        "alone: 1 2",
        "after a reset: 1 2",
        "out0: none, fixed",
        "out1: float",
        "out2: integer, fixed at 3",
    ]
