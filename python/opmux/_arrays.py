"""The kinds of array that a Python kernel can work on."""

import importlib
import operator
from collections.abc import Callable
from typing import Any

from opmux import _core
from opmux._errors import UsageError

Run = Callable[[list[Any], list[Any], _core.Call], object]

_OLDEST_NUMPY = "2.2.5"


class Arrays:
    """opmux's own tensors, which any library can take through DLPack."""

    noun = "an opmux.Tensor"
    types: tuple[type, ...] = (_core.Tensor,)
    missing_dtypes: frozenset[str] = frozenset()
    # Set if the library's arrays cannot be made read-only. It shows a write to an input afterwards.
    count_writes: Callable[[Any], int] | None = None
    # Set if an array can be resized or moved. It gives the address, the shape and the strides.
    layout_of: Callable[[Any], object] | None = None

    def wrap(self, tensor: _core.Tensor) -> Any:
        """An array over the tensor's memory."""
        return tensor

    def dtype(self, name: str) -> Any:
        return name

    def device(self, name: str) -> Any:
        return name

    def enum(self, name: str) -> Any:
        """A layout or a memory format."""
        return name

    def placeholder(self, shape: list[int], dtype: str) -> Any:
        """For a shape rule: an array whose elements take no memory."""
        return _core.placeholder(shape, dtype)

    def copy(self, out: Any, result: Any) -> None:
        out._copy_from(result)

    def adopt(self, result: object) -> Any:
        """The array for a result that is of none of `types`, or None."""
        return _core.as_tensor(result) if hasattr(result, "__dlpack__") else None

    def overlap(self, a: Any, b: Any) -> bool:
        """Whether the arrays may share memory. It can say so of two that do not."""
        return bool(a._storage_address == b._storage_address)

    def on_cpu(self) -> "Arrays":
        return self

    def in_context(self, run: Run) -> Run:
        """Sets up what the library keeps for each thread, around a kernel."""
        return run


class NumpyArrays(Arrays):
    noun = "a NumPy array"
    missing_dtypes = frozenset({"bfloat16", "float8_e4m3fn", "float8_e5m2"})

    def __init__(self) -> None:
        self._numpy = importlib.import_module("numpy")
        self.types = (self._numpy.ndarray, self._numpy.generic)
        # Earlier releases make every array from DLPack read-only, so no result could be written.
        if self._numpy.lib.NumpyVersion(self._numpy.__version__) < _OLDEST_NUMPY:
            raise UsageError(
                f"arrays='numpy' needs NumPy {_OLDEST_NUMPY} or later, "
                f"not {self._numpy.__version__}: upgrade it"
            )

    def wrap(self, tensor: _core.Tensor) -> Any:
        return self._numpy.from_dlpack(tensor)

    def dtype(self, name: str) -> Any:
        return self._numpy.dtype(name)

    def placeholder(self, shape: list[int], dtype: str) -> Any:
        return self._numpy.broadcast_to(self._numpy.zeros((), dtype), shape)

    def copy(self, out: Any, result: Any) -> None:
        out[...] = result

    def adopt(self, result: object) -> Any:
        return None

    def overlap(self, a: Any, b: Any) -> bool:
        return bool(self._numpy.may_share_memory(a, b))


class TorchArrays(Arrays):
    noun = "a torch.Tensor"

    def __init__(self, device: str) -> None:
        self._torch = importlib.import_module("torch")
        # The public function adds a microsecond for each tensor.
        self._from_dlpack = self._torch._C._from_dlpack
        self._device_type = device
        self.types = (self._torch.Tensor,)
        self.count_writes = operator.attrgetter("_version")
        self.layout_of = lambda tensor: (tensor.data_ptr(), tensor.shape, tensor.stride())

    def wrap(self, tensor: _core.Tensor) -> Any:
        return self._from_dlpack(tensor._capsule())

    def dtype(self, name: str) -> Any:
        return getattr(self._torch, name)

    enum = dtype

    def device(self, name: str) -> Any:
        return self._torch.device(name)

    def placeholder(self, shape: list[int], dtype: str) -> Any:
        return self._torch.empty(shape, dtype=self.dtype(dtype), device="meta")

    def copy(self, out: Any, result: Any) -> None:
        out.copy_(result)

    def adopt(self, result: object) -> Any:
        return None

    def overlap(self, a: Any, b: Any) -> bool:
        return bool(a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr())

    def on_cpu(self) -> Arrays:
        return TorchArrays("cpu")

    def in_context(self, run: Run) -> Run:
        torch, device_type = self._torch, self._device_type
        autocasts, infers = torch._C._is_any_autocast_enabled, torch.is_inference_mode_enabled

        # The caller's autocast would make the kernel less exact, unnoticed. In inference mode,
        # PyTorch would not count writes.
        def in_plain_mode(args: list[Any], outs: list[Any], call: _core.Call) -> object:
            if not (autocasts() or infers()):
                return run(args, outs, call)
            with torch.inference_mode(False), torch.no_grad(), torch._C._DisableAutocast():
                return run(args, outs, call)

        def on_the_calls_stream(args: list[Any], outs: list[Any], call: _core.Call) -> object:
            # CUDA calls its default stream both 0 and 1.
            stream = (
                torch.cuda.ExternalStream(call.stream, call.device)
                if call.stream > 1
                else torch.cuda.default_stream(call.device)
            )
            with torch.cuda.device(call.device), torch.cuda.stream(stream):
                return in_plain_mode(args, outs, call)

        return in_plain_mode if device_type == "cpu" else on_the_calls_stream


def arrays_named(name: str, device: str) -> Arrays:
    devices = {"numpy": ("cpu",), "torch": ("cpu", "cuda"), "opmux": (device,)}
    if name not in devices:
        raise UsageError(f"arrays must be 'numpy', 'torch' or 'opmux', not {name!r}")
    if device not in devices[name]:
        others = " or ".join(repr(kind) for kind, on in devices.items() if device in on)
        raise UsageError(f"arrays={name!r} cannot be on the device {device}: use arrays={others}")
    if name == "opmux":
        return Arrays()
    return NumpyArrays() if name == "numpy" else TorchArrays(device)
