"""Forks, signals, small stacks, and other copies of our libraries."""

import os
import textwrap
from pathlib import Path

import pytest
import torch
from command import python
from strangers import MODEL

import opmux

pytestmark = pytest.mark.usefixtures("in_temporary_folder")

# It imports neither NumPy nor PyTorch: conda's bring LLVM's OpenMP, which mends itself in a child.
PRELUDE = """
import os, signal, sys, threading, warnings, opmux
warnings.simplefilter("ignore")

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        work()
        sys.stdout.flush()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, "the child hung or failed"
"""


def script(code, *arguments, **options):
    return python(PRELUDE + textwrap.dedent(code), *arguments, **options)


class Counter(torch.nn.Module):
    """Counts its runs, and then doubles x until it is large, which for 0 is never."""

    def __init__(self):
        super().__init__()
        self.register_buffer("runs", torch.zeros(1))

    def forward(self, x, index):
        self.runs.add_(1)
        (x,) = torch.while_loop(lambda x: x.sum() < 10, lambda x: (x * 2,), (x,))
        return self.runs + 0, x[index]


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    file = tmp_path_factory.mktemp("counter") / "counter.pt2"
    opmux.torch.export(Counter(), (torch.ones(3), torch.tensor([0])), file)
    return file


@pytest.mark.parametrize("backend", ["simd", "onednn"])
def test_children_and_pools_work_on_gnu_openmp(backend):
    code = """
        import multiprocessing
        rt = opmux.Runtime([sys.argv[1], "portable"], threads=2)
        x, model = rt.call("ones", [256, 256]), rt.load(sys.argv[2])
        pictures = rt.call("rand", [64, 1, 24, 24])
        def work(runtime=rt):
            assert runtime.call("mm", x, x)[3, 4] == 256
            return model(pictures)[0]
        expected = work().tolist()
        maps = open("/proc/self/maps").read()
        assert "libgomp" in maps and "libomp" not in maps
        in_child(lambda: (work(), in_child(work), work(opmux.Runtime([sys.argv[1]], threads=2))))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.apply_async(work).get(60).tolist() == work().tolist() == expected
    """
    script(code, backend, MODEL)


def test_a_fork_while_other_threads_call_log_and_make_primitives():
    code = """
        rt = opmux.Runtime(["onednn", "simd", "portable"], threads=2)
        def work(size):
            x = rt.call("ones", [size, 130])
            assert rt.call("linear", x, x)[0, 0] == 130
        done = threading.Event()
        def keep_busy(size):
            while not done.is_set():
                work(130 + (size := size + 2) % 600)
        threads = [threading.Thread(target=keep_busy, args=(i,)) for i in range(2)]
        for thread in threads:
            thread.start()
        try:
            for i in range(40):
                in_child(lambda: (work(1000 + i), opmux.Runtime().call("ones", [1 << 16])))
        finally:
            done.set()
    """
    script(code, OPMUX_LOG="debug")


def test_a_fork_in_the_middle_of_another_threads_run(counter):
    code = """
        import time
        rt = opmux.Runtime()
        program, first = rt.load(sys.argv[1]), rt.call("zeros", [1], dtype="int64")
        endless = rt.call("zeros", [3])
        thread = threading.Thread(target=program, args=(endless, first))
        thread.start()
        while time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) < 0.05:
            time.sleep(0.01)
        def work():
            try:
                program(rt.call("ones", [3]), first)
            except opmux.UsageError as error:
                print(error)
            program.reset()
            assert program(rt.call("ones", [3]), first)[0] == 1
        in_child(work)
        os._exit(0)
    """
    assert "call reset()" in script(code, counter).stdout


def test_a_device_that_the_parent_used_is_refused_in_a_child(test_plugins):
    code = """
        used, unused = (opmux.Runtime(plugins=sys.argv[1]) for _ in range(2))
        x = used.call("ones", [3], device="ext")
        def work():
            global used, x
            try:
                used.call("neg", x)
            except opmux.UsageError as error:
                print(error)
            assert used.call("ones", []) == unused.call("ones", [], device="ext")
            del used, x
        in_child(work)
        assert x.tolist() == [1, 1, 1]
    """
    assert "before this process was forked" in script(code, test_plugins / "late.so").stdout


def test_a_data_loader(runtime):
    class Sums(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, i):
            return runtime.call("sum", torch.full([1 << 18], float(i)))

    assert Sums()[1] == 1 << 18
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    loader = torch.utils.data.DataLoader(Sums(), batch_size=None, **options)
    assert [float(total) for total in loader] == [i << 18 for i in range(4)]


@pytest.mark.parametrize("waits_for_its_turn", [False, True])
def test_ctrl_c_stops_a_run(counter, waits_for_its_turn):
    code = """
        import time
        rt = opmux.Runtime()
        program, first = rt.load(sys.argv[1]), rt.call("zeros", [1], dtype="int64")
        endless = rt.call("zeros", [3])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if waits := sys.argv[2] == "True":
            threading.Thread(target=program, args=(endless, first)).start()
            time.sleep(0.2)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            program(endless, first)
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        if not waits:
            program.reset()
            assert program(rt.call("ones", [3]), first)[0] == 1
        os._exit(0)
    """
    assert script(code, counter, waits_for_its_turn).stdout == "interrupted\n"


@pytest.mark.parametrize("device", ["cpu", "ext"])
def test_after_a_failed_run_a_program_with_state_needs_a_reset(counter, test_plugins, device):
    program = opmux.Runtime(plugins=test_plugins / "late.so").load(counter, device)
    x, good, bad = torch.ones(3), torch.tensor([0]), torch.tensor([7])
    with pytest.raises(opmux.UsageError):
        program(x.double(), good)
    assert [int(program(x, good)[0]) for _ in range(2)] == [1, 2]
    with pytest.raises(opmux.KernelError):
        program(x, bad)
    for _ in range(2):
        with pytest.raises(opmux.UsageError, match=r"call reset\(\)"):
            program(x, good)
    assert program.instance()(x, good)[0] == 1
    program.reset()
    assert program(x, good)[0] == 1


@pytest.mark.parametrize("backend", ["simd", "onednn", "portable"])
def test_a_runtime_and_a_model_on_a_small_stack(backend):
    code = """
        def work():
            rt = opmux.Runtime([sys.argv[1], "portable"], threads=1)
            print(rt.load(sys.argv[2])(rt.call("rand", [8, 1, 24, 24]))[0].shape)
        threading.stack_size(128 << 10)
        threading.Thread(target=work).start()
    """
    assert script(code, backend, MODEL).stdout == "(8, 4)\n"


@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_debians_highway_in_the_process_changes_nothing(mode):
    older = Path("/usr/lib/x86_64-linux-gnu/libhwy.so.1")
    if not older.exists():
        assert "CI" not in os.environ, "CI must install libhwy1"
        pytest.skip("needs Debian's libhwy1")
    code = """
        import ctypes
        for name in ("libhwy.so.1", "libhwy_contrib.so.1"):
            ctypes.CDLL(os.path.join(sys.argv[1], name), getattr(os, sys.argv[2]))
        rt = opmux.Runtime(["simd", "portable"])
        assert rt.call("sort", rt.call("arange.start_step", 9999.0, -1, -1))[0][7] == 7
    """
    bindings = script(code, older.parent, mode, LD_DEBUG="bindings").stderr.splitlines()
    ours = [line for line in bindings if "libopmux_" in line.partition(" to ")[0]]
    assert any("libopmux_hwy_contrib.so" in line for line in ours)
    assert [line for line in ours if "/libhwy" in line] == []


def test_no_object_leaks():
    code = """
        import copy, pickle
        def work():
            rt = opmux.Runtime()
            (y,) = rt.load(sys.argv[1]).instance()(rt.call("rand", [2, 1, 24, 24]))
            y.__dlpack__(), list(y), y[[0]] == 1, copy.deepcopy(y), pickle.loads(pickle.dumps(y))
            if sys.argv[2] == "leak":
                import ctypes
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(y))
        work()
    """
    assert "leaked" in script(code, MODEL, "leak", flags=["-X", "dev"]).stderr
    assert script(code, MODEL, "", flags=["-X", "dev"]).stderr == ""
