"""One sample of each float32 OpInfo entry, exported and saved by PyTorch alone, and then run."""

import copy
import itertools
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import opmux

LEAST_SHARE = 0.85
LEFT_OUT = ("linalg.", "special.", "signal.", "sparse.")
LOSSES = ("loss", "cross_entropy", "kl_div")


class Entry(torch.nn.Module):
    """Takes the sample's tensors, and keeps its other arguments."""

    def __init__(self, op, sample):
        super().__init__()
        self.op = op
        self.leaves, self.spec = tree_flatten((sample.input, sample.args, sample.kwargs))

    def inputs(self):
        return copy.deepcopy(tuple(leaf for leaf in self.leaves if torch.is_tensor(leaf)))

    def forward(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        first, args, kwargs = tree_unflatten(leaves, self.spec)
        # PyTorch cannot save its own named tuples.
        return tuple(tree_leaves(self.op(first, *args, **kwargs)))


def is_counted(op):
    is_loss = any(word in op.name for word in LOSSES)
    return op.supports_dtype(torch.float32, "cpu") and not (op.name.startswith(LEFT_OUT) or is_loss)


def telling_sample(op):
    """The first whose input has several elements, if there is one."""
    samples = op.sample_inputs("cpu", torch.float32)
    first = next(iter(samples))
    rest = itertools.chain([first], itertools.islice(samples, 60))
    return next((s for s in rest if torch.is_tensor(s.input) and s.input.numel() > 1), first)


def has_fixed_values(op, program):
    tags = {tag for node in program.graph.nodes for tag in getattr(node.target, "tags", ())}
    is_random = torch.Tag.nondeterministic_seeded in tags and "attention" not in op.name
    return not is_random and "empty" not in op.name


def assert_same(outputs, expected, with_values):
    for ours, theirs in zip(outputs, expected, strict=True):
        if not torch.is_tensor(theirs):
            assert ours == theirs
            continue
        result = torch.from_dlpack(ours)
        assert (result.shape, result.dtype) == (theirs.shape, theirs.dtype)
        if with_values:
            torch.testing.assert_close(result, theirs, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_most_entries_run_and_none_is_wrong(runtime, tmp_path, record_property):
    warnings.simplefilter("ignore")
    path = tmp_path / "entry.pt2"
    matched, refused, wrong = [], [], []
    for op in filter(is_counted, op_db):
        torch.manual_seed(0)
        try:
            entry = Entry(op.op, telling_sample(op))
            expected = entry(*entry.inputs())
            program = torch.export.export(entry, entry.inputs())
            torch.export.save(program, path)
        except Exception:  # PyTorch itself cannot export a few, such as `equal`
            continue
        try:
            outputs = runtime.load(path)(*entry.inputs())
        except (opmux.FileError, opmux.UnsupportedError):
            refused.append(op.full_name)
            continue
        except opmux.Error as error:
            wrong.append(f"{op.full_name}: {error}")
            continue
        try:
            assert_same(outputs, expected, has_fixed_values(op, program))
            matched.append(op.full_name)
        except AssertionError as error:
            wrong.append(f"{op.full_name}: {error}")

    total = len(matched) + len(refused) + len(wrong)
    record_property("plain exports of OpInfo: entries", total)
    record_property("plain exports of OpInfo: entries that run", len(matched))
    assert not wrong, "\n".join(wrong)
    assert total >= 540
    assert len(matched) >= LEAST_SHARE * total, f"{len(matched)} of {total} ran, but not {refused}"
