"""opmux.Plugin in calls and in programs."""

import gc
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from command import python

import opmux

X = np.array([[-1, 2, -3], [4, -5, 6]], "float32")


def runtime_with(op, function, arrays="numpy", dtypes="float32", **options):
    plugin = opmux.Plugin("mine", arrays)
    plugin.kernel(op, dtypes, **options)(function)
    return opmux.Runtime(plugins=[plugin])


def address_of(array):
    return np.from_dlpack(array).ctypes.data


@pytest.mark.parametrize(
    ("arrays", "kind"), [("numpy", np.ndarray), ("torch", torch.Tensor), ("opmux", opmux.Tensor)]
)
def test_arrays_are_the_calls_own_memory(arrays, kind):
    seen = []

    def neg(self, out):
        seen.extend([type(self), type(out), address_of(self), address_of(out)])
        np.negative(np.from_dlpack(self), out=np.from_dlpack(out))

    out = np.empty_like(X)
    runtime_with("aten::neg", neg, arrays).call("aten::neg", X, out=out)
    assert seen == [kind, kind, X.ctypes.data, out.ctypes.data]
    assert (out == -X).all()


@pytest.mark.parametrize("arrays", ["numpy", "torch", "opmux"])
def test_a_returned_result_is_copied(arrays):
    result = runtime_with("aten::neg", lambda self: self, arrays).call("aten::neg", X)
    assert result.tolist() == X.tolist()
    assert address_of(result) != X.ctypes.data


@pytest.mark.parametrize(
    "function",
    [
        lambda self, other, alpha: self + alpha * other,
        lambda a, b, *, alpha: a + alpha * b,
        lambda a, b, c: a + c * b,
        lambda alpha, other, self: self + alpha * other,
        lambda *args, **kwargs: args[0] + kwargs["alpha"] * args[1],
        lambda out, self, other, alpha: np.add(self, alpha * other, out=out),
    ],
)
def test_arguments_come_by_position_or_by_name(function):
    rt = runtime_with("aten::add.Tensor", function)
    assert rt.call("aten::add.Scalar", X, 1, 3).tolist() == (X + 3).tolist()
    assert rt.fallbacks() == []


def test_arguments_have_the_librarys_types():
    seen = {}

    def full(size, fill_value, *, call, **options):
        seen.update(options, size=size, fill_value=fill_value, call=call)
        return torch.full(size, fill_value, **options)

    rt = runtime_with("aten::full", full, "torch", torch.bfloat16)
    rt.call("aten::full", [2], 1.5, dtype="bfloat16", layout="strided", device="cpu")
    call = seen.pop("call")
    assert seen == {
        **{"size": [2], "fill_value": 1.5, "dtype": torch.bfloat16, "layout": torch.strided},
        **{"device": torch.device("cpu"), "pin_memory": None},
    }
    assert (call.dtype, call.device, call.stream, call.threads) == (
        "bfloat16",
        "cpu",
        0,
        rt.threads,
    )


@pytest.mark.parametrize(("strides", "shape"), [(False, (3, 2)), (True, (2,))])
def test_strides_and_broadcasts_are_adapted_unless_taken(strides, shape):
    seen = []

    def mul(self, other):
        seen.extend([self.flags.c_contiguous, other.shape])
        return self * other

    result = runtime_with("aten::mul.Tensor", mul, strides=strides).call("mul", X.T, X[:, 0])
    assert seen == [not strides, shape]
    assert result.tolist() == (X.T * X[:, 0]).tolist()


def test_several_results_unwanted_ones_and_those_sized_by_the_data():
    plugin = opmux.Plugin("mine")
    plugin.kernel("aten::frexp.Tensor", "float32")(lambda self: np.frexp(self))
    plugin.kernel("aten::nonzero", "float32")(lambda self: np.argwhere(self > 0))
    plugin.kernel("aten::unbind_copy.int", "float32")(lambda self, dim: list(self))
    plugin.kernel("aten::native_layer_norm_backward", "float32")(
        lambda grad_out, *others: (grad_out, grad_out, None)
    )
    rt = opmux.Runtime(plugins=[plugin], backends=["mine"])
    assert [part.tolist() for part in rt.call("frexp", X)] == [p.tolist() for p in np.frexp(X)]
    assert rt.call("nonzero", X).tolist() == [[0, 1], [1, 0], [1, 2]]
    assert [row.tolist() for row in rt.call("unbind_copy", X)] == X.tolist()
    mean = X[:, :1]
    wanted = [True, False, False]
    results = rt.call("native_layer_norm_backward", X, X, [3], mean, mean, None, None, wanted)
    assert (results[0].tolist(), *results[1:]) == (X.tolist(), None, None)


def test_only_the_arguments_that_the_op_updates_are_writable():
    def norm(input, weight, bias, running_mean, running_var, training, momentum, eps, out):
        assert not input.flags.writeable
        running_mean[:] = 7

    mean = np.zeros(6, "float32")[::2]
    rt = runtime_with("aten::_native_batch_norm_legit", norm)
    rt.call("aten::_native_batch_norm_legit", X, None, None, mean, X[0].copy(), True, 0.1, 1e-5)
    assert mean.tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda self: self.astype("float64"), r"dtype float64 .* must have float32"),
        (lambda self: self[0], r"shape \(3,\), but must have float32 and \(2, 3\)"),
        (lambda self: self.tolist(), "is a list, not a NumPy array"),
        (lambda self: (self,), "is a tuple, not a NumPy array"),
        (lambda self: torch.ones(2, 3), "is a torch.Tensor, not a NumPy array"),
        (lambda self: None, "returned None"),
        (lambda self, out: self[:1], "shape"),
        (lambda self: np.negative(self, out=self), "read-only"),
    ],
)
def test_a_wrong_result_is_an_error(function, said):
    with pytest.raises(opmux.KernelError, match=said):
        runtime_with("aten::neg", function).call("aten::neg", X)


@pytest.mark.parametrize("in_inference_mode", [False, True])
@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda self: self.neg_(), "wrote to its input self"),
        (lambda self, out: out.set_(-self), "gave it other memory"),
        (lambda self, out: out.resize_(2).zero_(), "resized `out`"),
    ],
)
def test_what_pytorchs_tensors_cannot_prevent_is_an_error(function, said, in_inference_mode):
    with torch.inference_mode(in_inference_mode), pytest.raises(opmux.KernelError, match=said):
        runtime_with("aten::neg", function, "torch").call("aten::neg", X.copy())


@pytest.mark.parametrize("arrays", ["numpy", "torch", "opmux"])
def test_results_may_be_each_others_outs(arrays):
    def rows(self, dim, out):
        for one, row in zip(out, X[::-1], strict=True):
            np.from_dlpack(one)[...] = row
        return out[::-1]

    results = runtime_with("aten::unbind_copy.int", rows, arrays).call("unbind_copy", X)
    assert [row.tolist() for row in results] == X.tolist()


def test_opmuxs_own_arrays_take_any_librarys_result():
    rt = runtime_with("aten::neg", lambda self: -torch.from_dlpack(self), "opmux")
    assert rt.call("neg", X).tolist() == (-X).tolist()


@pytest.mark.parametrize("function", [np.flatnonzero, lambda self: np.argwhere(self).T])
def test_only_the_first_size_may_depend_on_the_data(function):
    with pytest.raises(opmux.KernelError, match=r"not \[n, 2\]"):
        runtime_with("aten::nonzero", function).call("nonzero", X)


def test_a_kernel_that_calls_itself_raises():
    code = """
        import numpy, opmux
        plugin = opmux.Plugin("mine")
        plugin.kernel("aten::neg")(lambda self: rt.call("neg", self))
        rt = opmux.Runtime(plugins=[plugin])

        def at_depth(depth):
            return at_depth(depth - 1) if depth else rt.call("neg", numpy.ones(1))

        for depth in range(4):
            try:
                at_depth(depth)
            except opmux.KernelError:
                print("raised")
    """
    assert python(code).stdout == "raised\n" * 4


def test_an_op_that_core_cannot_use_fails_the_runtime():
    plugin = opmux.Plugin("mine")
    plugin.define("mine::parts(Tensor x) -> Tensor[]", "float32", shapes=lambda x: x)
    with pytest.raises(opmux.FileError, match="mine::parts: it must return new tensors"):
        opmux.Runtime(plugins=[plugin])


def test_too_few_results_are_an_error():
    with pytest.raises(opmux.KernelError, match="returned 1 results, not 2"):
        runtime_with("aten::frexp.Tensor", lambda self: [self]).call("frexp", X)


def test_a_declined_call_goes_to_the_next_plugin():
    def neg(self):
        raise opmux.Decline("not today")

    rt = runtime_with("aten::neg", neg)
    assert rt.call("aten::neg", X).tolist() == (-X).tolist()
    assert [(one["plugin"], one["count"]) for one in rt.fallbacks()] == [("mine", 1)]


def test_a_dtype_that_numpy_lacks_is_declined():
    rt = runtime_with("aten::_to_copy", lambda self, **options: self)
    assert rt.call("aten::_to_copy", X, dtype="bfloat16").tolist() == X.tolist()
    assert rt.fallbacks()[0]["plugin"] == "mine"


def test_a_numpy_that_cannot_write_to_dlpack_tensors_is_refused(monkeypatch):
    monkeypatch.setattr(np, "__version__", "2.2.4")
    with pytest.raises(opmux.UsageError, match=r"needs NumPy 2\.2\.5 or later, not 2\.2\.4"):
        opmux.Plugin("mine")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(3, 40), torch.nn.ReLU(), torch.nn.Linear(40, 40), torch.nn.ReLU()]
    module = torch.nn.Sequential(*layers, torch.nn.Linear(40, 2)).requires_grad_(False)
    path = tmp_path_factory.mktemp("model") / "model.pt2"
    torch.export.save(torch.export.export(module, (torch.tensor(X),)), path)
    return module, path


def test_an_exception_reaches_the_caller_with_its_traceback(model):
    def deep():
        raise ValueError("bad \ud800 \0" + "é" * 5000)

    rt = runtime_with("aten::relu", lambda self: deep())
    for run in lambda: rt.call("relu", X), lambda: rt.load(model[1])(X):
        with pytest.raises(opmux.KernelError, match=r"ValueError: bad.*in mine") as caught:
            run()
        cause = caught.value.__cause__
        frames = traceback.extract_tb(cause.__traceback__)
        assert (type(cause), [frame.name for frame in frames]) == (ValueError, ["<lambda>", "deep"])
    with pytest.raises(opmux.Error) as caught:
        rt.call("relu")
    assert caught.value.__cause__ is None


def test_an_interrupt_stays_one():
    def relu(self):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runtime_with("aten::relu", relu).call("relu", X)


@pytest.mark.parametrize("arrays", ["numpy", "torch"])
def test_arrays_that_a_kernel_keeps_in_a_program_stay_as_they_were(model, arrays):
    kept = []

    def relu(self, out):
        out[...] = self.clip(0)
        kept.extend((array[1:], array[1:].tolist()) for array in (self, out))

    program = runtime_with("aten::relu", relu, arrays).load(model[1])
    for scale in 1, -2, 3:
        expected = model[0](torch.tensor(X * scale))
        torch.testing.assert_close(torch.from_dlpack(program(X * scale)[0]), expected)
    del program
    gc.collect()
    [np.full(80, np.nan, "float32") for _ in range(1000)]
    assert len(kept) == 12
    assert all(array.tolist() == values for array, values in kept)


def test_a_kept_number_and_a_kept_broadcast_stay_valid():
    kept = []

    def keep(*args, out, **kwargs):
        kept.append(args[-1] if len(args) == 2 else args[2])
        out[...] = 0

    plugin = opmux.Plugin("mine")
    plugin.kernel("aten::mul.Tensor", "float32", strides=True)(keep)
    plugin.kernel("aten::index_put", "float32", strides=True)(keep)
    rt = opmux.Runtime(plugins=[plugin])
    for number in 1, 2, 3:
        rt.call("mul", X, number)
        rt.call("index_put", X, [np.array([0, 1])], np.full(3, number, "float32"))
    assert [np.unique(array).tolist() for array in kept] == [[1], [1], [2], [2], [3], [3]]


def test_the_callers_autocast_does_not_reach_a_kernel():
    rt = runtime_with("aten::mm", lambda self, mat2: (self @ mat2).float(), "torch")
    with torch.autocast("cpu"):
        assert rt.call("mm", torch.tensor([[1.001]]), torch.ones(1, 1)).item() == np.float32(1.001)


def test_a_failure_to_set_up_pytorch_for_a_kernel_names_its_cause(monkeypatch):
    def is_inference_mode_enabled():
        raise AssertionError("no such device")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "is_inference_mode_enabled", is_inference_mode_enabled)
        rt = runtime_with("aten::neg", lambda self: -self, "torch")
    with pytest.raises(opmux.KernelError, match="AssertionError: no such device"):
        rt.call("neg", X)


def test_a_kernel_on_a_device(test_plugins):
    late = str(test_plugins / "late.so")
    seen = []

    def neg(self, call):
        seen.extend([self.device, call.device, call.stream != 0])
        return rt.call("aten::mul.Scalar", self, -2)

    plugin = opmux.Plugin("mine", "opmux", "ext", priority=5000)
    plugin.kernel("aten::neg", "float32")(neg)
    rt = opmux.Runtime(plugins=[late, plugin])
    assert rt.call("neg", rt.call("_to_copy", X, device="ext")).tolist() == (-2 * X).tolist()
    assert seen == ["ext:0", "ext:0", True]
    assert rt.call("neg", X).tolist() == (-X).tolist()


def test_a_precision_profile_is_declared(tmp_path):
    plugin = opmux.Plugin("mine")
    plugin.kernel("aten::mm", "float32", precision="tf32")(lambda self, mat2: self @ mat2)
    (tmp_path / "strict.toml").write_text('precision = "strict"')
    chosen = [
        opmux.Runtime(plugins=plugin, config=config).explain("mm", "float32")["chosen"]
        for config in (None, tmp_path / "strict.toml")
    ]
    assert chosen == ["mine", "simd"]


@pytest.mark.parametrize("arrays", ["numpy", "torch", "opmux"])
def test_an_op_of_its_own(arrays):
    def shapes(x, times):
        if times < 0:
            raise ValueError("times is negative")
        return x, x[0]

    plugin = opmux.Plugin("mine", arrays)
    plugin.define("mine::pick(Tensor x, int times=1) -> (Tensor, Tensor)", None, shapes=shapes)
    plugin.kernel("mine::pick")(lambda x, times: (x, x[times]))
    rt = opmux.Runtime(plugins=[plugin])
    assert [one.tolist() for one in rt.call("mine::pick", X)] == [X.tolist(), X[1].tolist()]
    with pytest.raises(opmux.InvalidArgumentError, match="times is negative"):
        rt.call("mine::pick", X, -1)


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda p: p.kernel("aten::rellu"), "did you mean aten::relu"),
        (lambda p: p.kernel("aten::add"), "did you mean aten::add.Tensor"),
        (lambda p: p.kernel("aten::relu_"), "did you mean aten::relu"),
        (lambda p: p.kernel("aten::add.Scalar"), "register aten::add.Tensor"),
        (lambda p: p.kernel("aten::permute"), "is a view"),
        (lambda p: p.kernel(lambda self: self), "name the op"),
        (lambda p: p.kernel("aten::relu", ["bfloat16"]), "arrays='torch'"),
        (lambda p: p.kernel("aten::relu", []), "none of the dtypes"),
        (lambda p: p.kernel("aten::relu", "flaot32"), "flaot32"),
        (lambda p: p.kernel("aten::relu", precision="fast"), "fast_math"),
        (lambda p: p.kernel("aten::add.Tensor")(lambda self, other: 0), r"\(self, other, alpha\)"),
        (lambda p: p.kernel("aten::add.Tensor")(lambda x, y, BLOCK=128: 0), "does not fit"),
        (lambda p: opmux.torch.plugin("ipu"), "cannot use the device ipu"),
        (lambda p: p.kernel("aten::sub.Tensor")(lambda other, x, y: 0), "does not fit"),
        (lambda p: [p.kernel(torch.ops.aten.neg.default)(lambda x: x) for _ in "12"], "already"),
        (lambda p: p.define("aten::mine(Tensor x) -> Tensor", None, shapes=abs), "is taken"),
        (lambda p: p.define("mine::f(Tensor x", None, shapes=abs), "cannot use the schema"),
        (lambda p: opmux.Plugin("my plugin"), "cannot name a plugin"),
        (lambda p: opmux.Plugin("mine", "jax"), "arrays must be"),
        (lambda p: opmux.Plugin("mine", device="cuda"), "use arrays='torch' or 'opmux'"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(mistake, said):
    with pytest.raises(opmux.UsageError, match=said):
        mistake(opmux.Plugin("mine"))


def test_a_runtime_keeps_its_kernels_and_then_frees_them():
    def neg(self):
        return self

    rt, alive = runtime_with("aten::neg", neg), weakref.ref(neg)
    del neg
    gc.collect()
    assert rt.call("neg", X).tolist() == X.tolist()
    del rt
    assert alive() is None


def test_threads_share_a_kernel_and_a_program(model):
    meeting = threading.Barrier(4, timeout=60)

    def neg(self):
        meeting.wait()
        return rt.call("aten::mul.Scalar", self, -1).numpy()

    plugin = opmux.Plugin("mine")
    plugin.kernel("aten::neg", "float32")(neg)
    plugin.kernel("aten::relu", "float32")(lambda self: self.clip(0))
    rt = opmux.Runtime(plugins=[plugin])
    program = rt.load(model[1])

    def work(scale):
        expected = model[0](torch.tensor(-X * scale))
        for _ in range(50):
            (result,) = program(rt.call("neg", X * scale))
            torch.testing.assert_close(torch.from_dlpack(result), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


EXIT_WITH_BUSY_THREADS = """
    import threading, time, numpy, opmux

    plugin = opmux.Plugin("mine")
    plugin.kernel("aten::neg", "float32")(lambda self: -self)
    plugin.kernel("aten::abs", "float32")(lambda self: time.sleep(0.001) or self)
    plugin.kernel("aten::exp", "float32")(lambda self: threading.Event().wait())
    rt = opmux.Runtime(plugins=[plugin])

    def work(op):
        while True:
            rt.call(op, numpy.ones(9999, "float32"))

    for op in "neg", "abs", "exp", "sin":
        threading.Thread(target=work, args=[op], daemon=True).start()
    time.sleep(0.05)
"""


def test_the_interpreter_exits_while_threads_are_in_kernels():
    for _ in range(3):
        assert python(EXIT_WITH_BUSY_THREADS).stderr == ""
