"""Files that PyTorch alone has written, loaded and run from Python."""

import copy
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import architectures
import numpy as np
import pytest
import torch
from cuda_checks import run_as_on_cuda
from model_checks import Function, assert_matches, eager, save
from torch.export import Dim
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import opmux

both_forms = pytest.mark.parametrize("decomposed", [False, True], ids=["exported", "decomposed"])


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    """With a dynamic batch and length."""
    case = architectures.build("minilm")
    sizes = {0: Dim("batch", max=8), 1: Dim("length", max=40)}
    args = tuple(x.repeat(2, 1) for x in case.args)
    path = tmp_path_factory.mktemp("bert") / "model.pt2"
    return case.model, save(case.model, args, path, dynamic_shapes=(sizes, sizes))


def sentences(batch, length):
    lengths = torch.randint(1, length + 1, (batch, 1))
    return torch.randint(99, (batch, length)), (torch.arange(length) < lengths).long()


@both_forms
@pytest.mark.parametrize("name", architectures.benchmark_models.NAMES)
def test_the_benchmark_models(name, decomposed, runtime, portable, saved_architecture, tmp_path):
    case = architectures.build(name)
    if decomposed:
        path = save(case.model, case.args, tmp_path / "model.pt2", decomposed)
    else:
        path = saved_architecture(name)
    expected = case.expected()
    assert all(output.abs().max() > 0.1 for output in expected)
    for program in runtime.load(path), portable.load(path), runtime.load(path, optimize=False):
        first = program(*case.args)
        # Another input in between, so that a reused buffer would show in either result.
        program(*(x.flip(-1) for x in case.args))
        assert_matches([first, program(**case.inputs)], [expected, expected])
    assert_matches(run_as_on_cuda(path, case.args), expected)


def test_dynamic_sizes_are_checked_against_their_ranges(bert, runtime):
    model, path = bert
    program = runtime.load(path)
    for sizes in (2, 12), (1, 5), (8, 40), (3, 2):
        inputs = sentences(*sizes)
        assert_matches(program(*inputs), eager(model, *inputs))
    with pytest.raises(opmux.UsageError, match=r"input_ids.*9"):
        program(*sentences(9, 5))
    with pytest.raises(opmux.UsageError, match="attention_mask"):
        program(sentences(2, 5)[0], sentences(2, 6)[1])


def test_inputs_by_position_or_name_from_any_library(bert, runtime):
    model, path = bert
    program = runtime.load(path)
    assert isinstance(program, opmux.Program)
    assert program.input_names == ("input_ids", "attention_mask")
    ids, mask = sentences(3, 7)
    results = program(np.asfortranarray(ids.numpy()), attention_mask=runtime.call("clone", mask))
    assert [type(result) for result in results] == [opmux.Tensor] * 2
    assert_matches(results, eager(model, ids, mask))


def test_mistakes_raise_opmux_errors(bert, runtime, tmp_path):
    program = runtime.load(bert[1])
    ids, mask = sentences(2, 4)
    for call, message in [
        (lambda: program(ids), "attention_mask"),
        (lambda: program(ids, maks=mask), "maks"),
        (lambda: program(ids.float(), mask), "int64"),
        (lambda: program(ids, object()), "object"),
        (lambda: runtime.load(None), "path"),
        (lambda: runtime.load(bert[1], device="abacus"), "abacus"),
    ]:
        with pytest.raises(opmux.UsageError, match=message):
            call()
    with pytest.raises(opmux.FileError, match="absent"):
        runtime.load(tmp_path / "absent.pt2")
    with pytest.raises(opmux.KernelError, match="out of range"):
        program(ids + 1000, mask)


def test_a_program_outlives_its_runtime_and_an_instance_its_program(bert):
    model, path = bert
    program = opmux.Runtime().load(path).instance()
    gc.collect()
    inputs = sentences(2, 6)
    results = program(*inputs)
    del program
    assert_matches(results, eager(model, *inputs))


def test_threads_share_a_program(bert, runtime):
    model, path = bert
    program = runtime.load(path)
    batches = [sentences(1 + i % 4, 3 + i % 7) for i in range(48)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: program(*inputs), batches))
    assert_matches(results, [eager(model, *inputs) for inputs in batches])


def test_python_goes_on_while_a_program_runs(portable, tmp_path):
    def mark_and_work(_, flags, x):
        flags[0].fill_(1)
        y = (x + flags[0]) @ x
        flags[1].copy_(y.amin())
        return y

    flags, x = torch.zeros(2), torch.ones(500, 500)
    path = save(Function(mark_and_work), (flags.clone(), x), tmp_path / "model.pt2")
    worker = threading.Thread(target=portable.load(path, optimize=False), args=(flags, x))
    seen, shared = set(), flags.numpy()
    worker.start()
    while worker.is_alive():
        seen.add(tuple(shared.tolist()))
    assert (1, 0) in seen


def test_numbers_go_in_and_come_out(runtime, tmp_path):
    model = Function(lambda _, x, n, flag: (x[:n] * (2 if flag else 3), x.shape[0] + n))
    shapes = (({0: Dim.DYNAMIC}, Dim.DYNAMIC, None),)
    path = save(model, (torch.ones(6), 3, True), tmp_path / "model.pt2", dynamic_shapes=shapes)
    x = torch.randn(9)
    assert_matches(runtime.load(path)(x, 4, True), (x[:4] * 2, 13))


@both_forms
def test_cond(decomposed, runtime, tmp_path):
    model = Function(lambda m, x: torch.cond(x.sum() > 0, m.linear, lambda y: y.cos() * 2, (x,)))
    x = torch.rand(3, 4)
    program = runtime.load(save(model, (x,), tmp_path / "model.pt2", decomposed))
    assert_matches([program(x), program(-x)], [eager(model.linear, x), x.cos() * 2])


@both_forms
def test_inputs_and_buffers_are_updated(decomposed, runtime, tmp_path):
    model = Function(lambda m, x: m.total.add_(x.mul_(2)) + 1)
    program = runtime.load(save(model, (torch.ones(4),), tmp_path / "model.pt2", decomposed))
    x = torch.ones(4)
    assert [program(x)[0].tolist(), program(x)[0].tolist()] == [[3] * 4, [7] * 4]
    assert x.tolist() == [4] * 4
    assert program.instance()(x)[0].tolist() == [9] * 4


@both_forms
def test_greedy_decoding_with_a_cache_for_each_instance(decomposed, runtime, tmp_path):
    model = architectures.build("llama").model.model
    prompts = torch.tensor([[5, 17, 42, 8]]), torch.tensor([[60, 3, 77]])
    model.generation_config.eos_token_id = None
    expected = [model.generate(ids, max_new_tokens=8, do_sample=False).tolist() for ids in prompts]
    assert len(set(expected[0][0] + expected[1][0])) > 10

    model.generation_config.cache_implementation = "static"
    cached = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=16)
    length = Dim("length", max=15)
    path = save(
        *(cached, (), tmp_path / "model.pt2", decomposed),
        kwargs={"input_ids": prompts[0], "cache_position": torch.arange(4)},
        dynamic_shapes={"input_ids": {1: length}, "cache_position": {0: length}},
        strict=True,
    )

    def decode(program, tokens):
        done = 0
        while True:
            places = torch.arange(done, tokens.shape[1])
            (logits,) = program(input_ids=tokens[:, done:], cache_position=places)
            done = tokens.shape[1]
            tokens = torch.cat([tokens, torch.from_dlpack(logits)[:, -1:].argmax(-1)], 1)
            yield tokens.tolist()

    program = runtime.load(path)
    in_turns = zip(decode(program, prompts[0]), decode(program.instance(), prompts[1]), strict=True)
    assert [list(next(in_turns)) for _ in range(8)][-1] == expected


@pytest.mark.parametrize(
    ("name", "dtype", "decomposed"),
    [
        ("llama", torch.bfloat16, False),
        ("resnet50", torch.bfloat16, True),
        ("vit", torch.float16, True),
        ("resnet50", torch.float16, False),
    ],
)
def test_16_bit_models_are_as_close_to_the_truth_as_pytorch(
    name, dtype, decomposed, runtime, portable, tmp_path
):
    case = architectures.build(name)
    model = case.model.to(dtype)
    (x,) = (x.to(dtype) if x.is_floating_point() else x for x in case.args)
    (truth,) = eager(copy.deepcopy(model).double(), x.double() if x.is_floating_point() else x)
    theirs = (eager(model, x)[0] - truth).norm()
    path = save(model, (x,), tmp_path / "model.pt2", decomposed)
    for backends in runtime, portable:
        result = torch.from_dlpack(backends.load(path)(x)[0])
        assert result.dtype == dtype
        assert (result - truth).norm() <= 2 * theirs


def test_a_whole_program_stays_on_a_device(bert, test_plugins):
    model, path = bert
    runtime = opmux.Runtime(plugins=test_plugins / "late.so")
    program = runtime.load(path, device="ext")
    ids, mask = sentences(2, 9)
    results = program(runtime.call("aten::_to_copy", ids, device="ext"), mask)
    assert [result.device for result in results] == ["ext:0"] * 2
    assert_matches(results, eager(model, ids, mask))
    assert [entry for entry in runtime.fallbacks() if entry["through_host"]] == []
