"""Runs ATen calls on both PyTorch and opmux, and says where the two disagree."""

from collections import Counter
from dataclasses import dataclass

import differences
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import opmux
from opmux.torch import _bridge

UNINITIALISED = (
    "empty",
    "empty_strided",
    "empty_like",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
)
# Their elements are random or unspecified. test_random.py and the suite check the former.
SHAPES_ONLY = {f"aten::{name}" for name in (*UNINITIALISED, "rand", "randn", "randperm", "resize_")}
DROPOUTS = {"aten::native_dropout", "aten::dropout", "aten::dropout_"}
DISTRIBUTIONS = {
    f"aten::{name}"
    for name in (
        *("uniform", "normal", "normal_functional", "log_normal", "exponential", "cauchy"),
        *("geometric", "bernoulli", "multinomial", "rand_like", "randn_like", "randint"),
        "randint_like",
    )
}
# These are random only while the argument named here is true.
NOISY_IN_TRAINING = {
    "aten::rrelu": "training",
    "aten::feature_dropout": "train",
    "aten::alpha_dropout": "train",
    "aten::feature_alpha_dropout": "train",
}

# Complex dtypes are promised for these, and for views, copies and casts.
COMPLEX_OPS = {
    f"aten::{name}"
    for name in (
        *("add", "sub", "rsub", "mul", "div", "abs", "sum", "mm", "bmm", "addmm", "matmul"),
        *("linear", "_fft_r2c", "_fft_c2r", "_to_copy", "copy", "clone", "cat", "_conj_physical"),
    )
}
DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2),
)


def aten_op(name):
    """PyTorch's op of this name. The namespace "aten::" may be left out."""
    namespace, _, name = name.rpartition("::")
    packet, _, overload = name.partition(".")
    packets = getattr(torch.ops, namespace or "aten")
    return getattr(getattr(packets, packet), overload or "default")


def show(value):
    if isinstance(value, torch.Tensor):
        layout = "" if value.is_contiguous() else f" strides {value.stride()}"
        elements = f" {value.tolist()}" if 0 < value.numel() <= 4 else ""
        return f"{str(value.dtype)[6:]}{list(value.shape)}{layout}{elements}"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(show, value)) + "]"
    return repr(value)


@dataclass
class Call:
    op: torch._ops.OpOverload
    args: tuple
    kwargs: dict

    @property
    def stem(self):
        """Such as "aten::add", for all its overloads and for "aten::add_"."""
        name = self.op._schema.name
        return name if name.endswith("__") or name == "aten::resize_" else name.removesuffix("_")

    def __getitem__(self, name):
        """An argument by its name, or its default."""
        for place, argument in enumerate(self.op._schema.arguments):
            if argument.name == name:
                given = place < len(self.args)
                return self.args[place] if given else self.kwargs.get(name, argument.default_value)
        raise KeyError(name)

    def tensors(self):
        leaves = tree_leaves((self.args, self.kwargs))
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def mutated(self):
        return [
            self[argument.name]
            for argument in self.op._schema.arguments
            if argument.alias_info is not None and argument.alias_info.is_write
        ]

    def map(self, change):
        return Call(self.op, *tree_map_only(torch.Tensor, change, (self.args, self.kwargs)))

    def on_copies(self):
        """With the same strides, and the same sharing of memory among the tensors."""
        storages = {}

        def copy(tensor):
            storage = tensor.untyped_storage()
            if storage._cdata not in storages:
                storages[storage._cdata] = storage.clone()
            place = (tensor.storage_offset(), tensor.shape, tensor.stride())
            return torch.empty(0, dtype=tensor.dtype).set_(storages[storage._cdata], *place)

        return self.map(copy)

    def widened(self):
        def wide(dtype):
            if dtype.is_complex:
                return torch.complex128
            return torch.float64 if dtype.is_floating_point else dtype

        call = self.map(lambda tensor: tensor.to(wide(tensor.dtype), copy=True))
        return Call(self.op, *tree_map_only(torch.dtype, wide, (call.args, call.kwargs)))

    def with_numbers_as(self, dtype):
        """Most ops round their Scalar arguments to the tensors' dtype."""

        def rounded(number):
            return torch.tensor(number, dtype=torch.float64).to(dtype).item()

        def rounded_end(end):
            return end.to(dtype).to(end.dtype) if end.is_floating_point() else end

        call = Call(self.op, *tree_map_only(float, rounded, (self.args, self.kwargs)))
        # These read a tensor as the Scalar that it holds.
        has_tensor_ends = self.op.name().startswith(("aten::linspace.", "aten::logspace."))
        return call.map(rounded_end) if has_tensor_ends else call

    def outcome(self, run):
        """The result, or the exception."""
        try:
            return run(self.op, self.args, self.kwargs)
        except Exception as error:
            return error

    def __str__(self):
        keywords = [f"{name}={show(value)}" for name, value in self.kwargs.items()]
        return f"{self.op.name()}({', '.join([*map(show, self.args), *keywords])})"


def on_pytorch(op, args, kwargs):
    if op.name().startswith("aten::fft_"):
        # These conjugate lazily, which PyTorch ignores while a dispatch mode is handling a call.
        with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False):
            return op(*args, **kwargs).resolve_conj()
    return op(*args, **kwargs)


def values_differ(ours, theirs):
    """By PyTorch's own default tolerances. Returns how, or None."""
    if ours.is_floating_point() and ours.itemsize == 1:
        # PyTorch cannot compare 8-bit floats, and float64's tolerance is far below their spacing.
        ours, theirs = ours.double(), theirs.double()
    if torch.equal(ours, theirs):
        return None
    try:
        torch.testing.assert_close(ours, theirs, equal_nan=True)
    except AssertionError as error:
        close = torch.isclose(ours, theirs, rtol=1e-3, equal_nan=True).flatten()
        first = int(close.to(torch.uint8).argmin())
        example = f"element {first} is {ours.flatten()[first]}, not {theirs.flatten()[first]}"
        return " ".join(str(error).split()) + "; " + example
    return None


def layout_differs(ours, theirs):
    if not isinstance(theirs, torch.Tensor) or not isinstance(ours, torch.Tensor):
        same = type(ours) is type(theirs) and (
            ours == theirs or (ours != ours and theirs != theirs)
        )
        return None if same else f"{show(ours)} instead of {show(theirs)}"
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{show(ours)} instead of {show(theirs)}"
    pairs = zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
    if ours.numel() > 0 and any(size > 1 and a != b for size, a, b in pairs):
        return f"strides {ours.stride()} instead of {theirs.stride()} for {list(ours.shape)}"
    return None


def shares_memory(result, call):
    if not isinstance(result, torch.Tensor) or result.numel() == 0:
        return False
    address = result.untyped_storage().data_ptr()
    return any(tensor.untyped_storage().data_ptr() == address for tensor in call.tensors())


def ties_resolved_alike(call, ours, theirs):
    """Where the order of equal elements is unspecified, indices are judged by what they select."""
    if call.op == torch.ops.aten.argsort.default:
        ours, theirs = ([call["self"].gather(call["dim"], x), x] for (x,) in (ours, theirs))
        return ([values, x.sort(call["dim"]).values] for values, x in (ours, theirs))
    if call.stem in ("aten::kthvalue", "aten::nanmedian") and len(ours) == 2 and ours[1].numel():
        dim, indices = call["dim"], ours[1]
        kept = indices if call["keepdim"] or call["self"].dim() == 0 else indices.unsqueeze(dim)
        return [ours[0], call["self"].gather(dim, kept).reshape(indices.shape)], [theirs[0]] * 2
    if call.stem not in ("aten::sort", "aten::topk") or ours[1].numel() == 0:
        return ours, theirs
    dim, indices = call["dim"], ours[1]
    distinct = indices.dim() == 0 or bool((indices.sort(dim).values.diff(dim=dim) > 0).all())
    ours = [ours[0], call["self"].gather(dim, indices) if distinct else indices]
    theirs = [theirs[0], theirs[0]]
    if call.stem == "aten::topk" and not call["sorted"]:
        ours, theirs = ([part.sort(dim).values for part in side] for side in (ours, theirs))
    return ours, theirs


class DifferentialTester(TorchDispatchMode):
    """Under this mode, PyTorch code runs as usual, and each op that opmux has is checked too."""

    def __init__(self, runtime):
        super().__init__()
        self.runtime = runtime
        self.names = {op["name"] for op in runtime.ops()}
        self.counts = Counter()
        self.mismatches = []
        self.only_composites = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        call = Call(op, args, kwargs or {})
        if self.only_composites and not op._can_decompose():
            return op(*args, **call.kwargs)
        if op.name() in self.names and self._is_in_scope(call):
            result = self.check(call)
            if isinstance(result, Exception):
                raise result
            return result
        if torch.is_inference_mode_enabled():
            with self:
                result = op.decompose(*args, **call.kwargs)
            if result is not NotImplemented:
                return result
        return op(*args, **call.kwargs)

    def check(self, call):
        """Returns PyTorch's result or exception."""
        mutates = call.op._schema.is_mutable
        before = call.on_copies() if mutates else call
        own = call.on_copies() if mutates else call
        ours = own.outcome(lambda *parts: _bridge.run(self.runtime, *parts))
        theirs = call.outcome(on_pytorch)
        self.counts["calls"] += 1
        # Until it is judged: whoever runs under this mode may swallow a fault in the judging.
        self.mismatches.append(f"{call.op.name()}(...): the tester itself failed")
        verdict = self._verdict(before, own, ours, call, theirs)
        if verdict in (
            "agreed",
            "both raised",
            "complex, outside the promised ops",
            "matched PyTorch in float64",
        ):
            self.counts[verdict] += 1
        elif (known := differences.find(before, ours, theirs)) is not None:
            self.counts[f"deliberate: {known}"] += 1
        else:
            self.mismatches.insert(-1, f"{before}: {verdict}")
        self.mismatches.pop()
        return theirs

    def report(self):
        shown = {}
        for mismatch in self.mismatches:
            shown.setdefault(mismatch.partition("(")[0], []).append(mismatch[:600])
        lines = [line for group in shown.values() for line in group[:: max(1, len(group) // 4)][:5]]
        return "\n".join([f"{len(self.mismatches)} mismatches, among them:", *lines])

    @staticmethod
    def _is_in_scope(call):
        for leaf in tree_leaves((call.args, call.kwargs)):
            if isinstance(leaf, torch.Tensor):
                dense = leaf.layout == torch.strided and leaf.is_cpu and not leaf.is_nested
                lazy = leaf.is_conj() or leaf.is_neg() or leaf._is_zerotensor()
                if not dense or lazy or leaf.dtype not in DTYPES:
                    return False
            elif (
                isinstance(leaf, torch.Generator)
                or (isinstance(leaf, torch.dtype) and leaf not in DTYPES)
                or (isinstance(leaf, torch.layout) and leaf != torch.strided)
                or (isinstance(leaf, torch.device) and leaf.type != "cpu")
            ):
                return False
        return True

    def _verdict(self, before, own, ours, call, theirs):
        if isinstance(ours, Exception) and not isinstance(ours, opmux.Error):
            return f"opmux raised {ours!r}, which is no opmux.Error"
        if isinstance(theirs, Exception):
            raised = isinstance(ours, Exception)
            return "both raised" if raised else f"only PyTorch raised: {theirs}"
        if isinstance(ours, Exception):
            leaves = tree_leaves((call.args, call.kwargs, theirs))
            dtypes = [leaf.dtype for leaf in leaves if isinstance(leaf, torch.Tensor)]
            unpromised = any(dtype.is_complex for dtype in dtypes) and call.stem not in COMPLEX_OPS
            if isinstance(ours, opmux.UnsupportedError) and (
                unpromised or torch.complex32 in dtypes or "complex32" in str(ours)
            ):
                return "complex, outside the promised ops"
            return f"only opmux raised: {ours}"
        ours, theirs = tree_leaves((ours, own.mutated())), tree_leaves((theirs, call.mutated()))
        if len(ours) != len(theirs):
            return f"{len(ours)} results instead of {len(theirs)}"
        for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            if (fault := layout_differs(a, b)) is not None:
                return f"result {index}: {fault}"
            if shares_memory(a, own) != shares_memory(b, call):
                return f"result {index} is a view on one side only"
        is_random = call.stem in DROPOUTS or (
            call.stem == "aten::scaled_dot_product_attention" and call["dropout_p"] > 0
        )
        is_random |= call.stem in DISTRIBUTIONS or (
            call.stem in NOISY_IN_TRAINING and call[NOISY_IN_TRAINING[call.stem]]
        )
        if call.stem in SHAPES_ONLY or is_random:
            return "agreed"
        return self._judge_values(before, *ties_resolved_alike(before, ours, theirs))

    @staticmethod
    def _judge_values(call, ours, theirs):
        faults = {
            index: fault
            for index, (a, b) in enumerate(zip(ours, theirs, strict=True))
            if isinstance(a, torch.Tensor) and (fault := values_differ(a, b)) is not None
        }
        if not faults:
            return "agreed"
        # PyTorch often rounds more than opmux does. Its own answer in float64 decides who is off.
        dtype = ours[min(faults)].dtype
        for version in (call, call.with_numbers_as(dtype if dtype.is_floating_point else float)):
            wide = version.widened()
            exact = tree_leaves((wide.outcome(on_pytorch), wide.mutated()))
            if len(exact) == len(ours) and all(
                isinstance(exact[index], torch.Tensor)
                and exact[index].shape == ours[index].shape
                and values_differ(ours[index], exact[index].to(ours[index].dtype)) is None
                for index in faults
            ):
                return "matched PyTorch in float64"
        return f"result {min(faults)}: {faults[min(faults)]}"
