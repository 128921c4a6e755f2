"""Turns a graph that torch.compile found into one of opmux's ops, and that into a program."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._export.serde.serialize import serialize
from torch._export.verifier import TrainingIRVerifier
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram, ModuleCallEntry
from torch.export import graph_signature as signature
from torch.fx.experimental.proxy_tensor import make_fx

from opmux import _core
from opmux._errors import UnsupportedError
from opmux._program import Program
from opmux._runtime import Runtime
from opmux.torch._dynamo_graph import example_of, is_weight
from opmux.torch._graphs import attribute
from opmux.torch._limits import require_dense
from opmux.torch._lower import lower
from opmux.torch._memory import storage_of, tensors_of, written_storages
from opmux.torch._outputs import Outputs
from opmux.torch._random import is_random
from opmux.torch._retrace import Retracer
from opmux.torch._tensors import copy_of, view_on, with_signs_of


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy of it on the CPU with the same strides."""
    place = tensor.shape, tensor.stride(), int(tensor.storage_offset())
    return (
        tensor if tensor.is_cpu else view_on(tensor.untyped_storage().cpu(), tensor.dtype, *place)
    )


def _argument(value: Any) -> Any:
    if not isinstance(value, fx.Node):
        return signature.ConstantArgument("", value)
    kinds = {
        torch.SymInt: signature.SymIntArgument,
        torch.SymFloat: signature.SymFloatArgument,
        torch.SymBool: signature.SymBoolArgument,
    }
    held = value.meta["val"]
    if isinstance(held, torch.Tensor):
        return signature.TensorArgument(value.name)
    return kinds[type(held)](value.name)


def _stand_in(example: FakeTensor) -> torch.Tensor:
    """A fake tensor like `example`, to trace with.

    It has its own storage, since inputs that overlap in this call may not in the next. It is never
    lazily conjugated or negated, since a program is given the values in memory.
    """
    tensor = torch.empty_strided(
        example.shape, example.stride(), dtype=example.dtype, device=example.device
    )
    # A Python float comes as a tensor, which knows the symbol for it.
    tensor.item_memo = example.item_memo  # type: ignore[attr-defined]
    return tensor


class Capture:
    """One of torch.compile's graphs, in opmux's ops. It has the same inputs, weights included."""

    def __init__(self, found: fx.GraphModule, runtime: Runtime, device: torch.device) -> None:
        sources = found.graph.find_nodes(op="placeholder")
        examples = [example_of(node) for node in sources]
        for tensor in tensors_of(examples):
            require_dense(tensor)
            if type(tensor) is not FakeTensor:
                raise UnsupportedError(f"only dense tensors are supported, not {tensor!r}")
        self.device = device
        self._runtime = runtime
        self._fake_mode = detect_fake_mode() or FakeTensorMode()
        self._module, self.outputs = self._trace(found, examples)
        lower(self._module, runtime, self._fake_mode, guarded=True)
        self._inputs = self._module.graph.find_nodes(op="placeholder")
        self.is_random = is_random(self._module)
        written = written_storages(self._module.graph.nodes)
        self.mutated = [
            position
            for position, node in enumerate(self._inputs)
            if isinstance(value := node.meta["val"], torch.Tensor) and storage_of(value) in written
        ]
        # Numbers that tracing has fixed are not passed.
        self._passed = [
            position
            for position, node in enumerate(self._inputs)
            if node.users and not isinstance(node.meta["val"], (int, float))
        ]
        self.weights = [
            position
            for position in self._passed
            if position not in self.mutated and self._may_be_constant(sources[position], position)
        ]

    def _may_be_constant(self, source: fx.Node, position: int) -> bool:
        # A constant is watched for changes at each call, which takes reading it on the host.
        if self.device.type != "cpu" or not is_weight(source):
            return False
        node = self._inputs[position]
        value = node.meta["val"]
        fixed = all(isinstance(size, int) for size in (*value.shape, *value.stride()))
        # Looking up a few rows gains nothing from a copy of the table.
        return fixed and any(
            user.target is not torch.ops.aten.embedding.default for user in node.users
        )

    def _trace(
        self, found: fx.GraphModule, examples: Sequence[Any]
    ) -> tuple[fx.GraphModule, Outputs]:
        same_as: list[int | None] = []

        def run(*stored: Any) -> list[Any]:
            inputs = [
                with_signs_of(example, x) if isinstance(x, torch.Tensor) else x
                for example, x in zip(examples, stored, strict=True)
            ]
            outputs = list(Retracer(found).run(*inputs))
            positions = {id(x): at for at, x in enumerate(inputs) if isinstance(x, torch.Tensor)}
            same_as.extend(positions.get(id(output)) for output in outputs)
            return outputs

        with self._fake_mode, enable_python_dispatcher(), torch.no_grad():
            inputs = [_stand_in(x) if isinstance(x, FakeTensor) else x for x in examples]
            module = make_fx(run, pre_dispatch=True)(*inputs)
        wanted: Any = found.graph.output_node().args[0]
        differentiable = [getattr(example_of(node), "requires_grad", False) for node in wanted]
        return module, Outputs(module.graph, same_as, differentiable)

    def load(self, weights: Mapping[int, torch.Tensor]) -> tuple[Program, list[int]]:
        """Makes constants of `weights`. Also gives the positions of the inputs that are left."""
        constants = {self._inputs[position]: weight for position, weight in weights.items()}
        for node in self._module.graph.find_nodes(op="get_attr"):
            if isinstance(attribute(node), torch.Tensor):
                constants[node] = attribute(node)
        left = [position for position in self._passed if position not in weights]
        program = self._exported(constants, [self._inputs[position] for position in left])
        # torch.compile checks the guards before each call, and they name its variables, not ours.
        program._guards_code = []
        graph = serialize(program, serialize_constants=False).exported_program
        copies = {
            x.name: _on_cpu(copy_of(w.detach(), keep_offset=False)) for x, w in constants.items()
        }
        return Program(_core.load_graph(self._runtime._core, graph, copies, str(self.device))), left

    def _exported(
        self, constants: Mapping[fx.Node, torch.Tensor], inputs: Sequence[fx.Node]
    ) -> ExportedProgram:
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        specs = []
        for node in [*constants, *inputs]:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = copy.copy(node.meta)
            kind, name = signature.InputKind.USER_INPUT, None
            if node in constants:
                kind, name = signature.InputKind.CONSTANT_TENSOR, node.name
            specs.append(signature.InputSpec(kind, _argument(copies[node]), name))
        for node in self._module.graph.nodes:
            if node.op != "placeholder" and node not in copies:
                copies[node] = graph.node_copy(
                    node, lambda used: copies.get(used) or used.meta["val"]
                )
        outputs: Any = graph.output_node().args[0]
        return ExportedProgram(
            self._module,
            graph,
            signature.ExportGraphSignature(
                specs,
                [
                    signature.OutputSpec(signature.OutputKind.USER_OUTPUT, _argument(output), None)
                    for output in outputs
                ],
            ),
            state_dict={},
            range_constraints={},
            module_call_graph=[ModuleCallEntry("")],
            constants={node.name: tensor.detach() for node, tensor in constants.items()},
            verifiers=[TrainingIRVerifier],
        )
