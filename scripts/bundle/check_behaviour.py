"""What the suite does not reach: forks, streams, threads, errors, capture, and huge tensors."""

import contextlib
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from check_items import Findings, Items, Setting, error_of, main, require
from check_timing import captured
from torch.nn import functional
from torch.utils.dlpack import from_dlpack

import opmux


def require_that_it_works(setting: Setting, runtime: opmux.Runtime) -> None:
    ones = runtime.call("aten::ones", [1000], device=setting.device)
    require(runtime.call("aten::sum", ones).item() == 1000, "a sum of ones is wrong")


def a_forked_child(setting: Setting) -> Findings:
    """A runtime that did not use the GPU must leave it to a child. This must come first."""
    opmux.Runtime().call("aten::ones", [3])
    if (child := os.fork()) == 0:
        status = 1
        try:
            require_that_it_works(setting, opmux.Runtime(backends=[setting.plugin]))
            status = 0
        except Exception as error:  # the parent reports it
            print(f"in the child: {error}", flush=True)
        finally:
            os._exit(status)
    require(os.waitpid(child, 0)[1] == 0, "the child could not use the device")
    yield {}


def dlpack_from_another_stream(setting: Setting) -> Findings:
    """Each side is kept busy, so that the other would read too early unless it waits."""

    def new_stream() -> Any:
        return (
            torch.cuda.stream(torch.cuda.Stream()) if setting.on_gpu else contextlib.nullcontext()
        )

    runtime = opmux.Runtime(backends=[setting.plugin])
    side = 4096 if setting.on_gpu else 32
    for number in range(1, 6):
        with new_stream():
            identity = torch.eye(side, device=setting.device)
            x = torch.full_like(identity, number)
            for _ in range(4):
                x = x @ identity
            # To drop PyTorch's tensor waits for the device, which would finish the product.
            held = runtime.call("aten::alias", identity)
            y = runtime.call("aten::mm", runtime.call("aten::add.Tensor", x, 1), held)
        with new_stream():
            require(from_dlpack(y).eq(number + 1).all(), "a tensor was read too early")
    yield {}


def eight_threads(setting: Setting) -> Findings:
    runtime = opmux.Runtime(backends=[setting.plugin])

    def work(thread: int) -> float:
        images = torch.randn(2, 8, 9 + thread, 16, device=setting.device)
        filters = torch.randn(8, 8, 3, 3, device=setting.device) / 8
        matrix = torch.randn(14, 32, device=setting.device) / 4
        expected = (functional.conv2d(images, filters) @ matrix).softmax(-1).sort().values
        worst = 0.0
        for _ in range(3 if setting.small else 100):
            x = runtime.call("aten::matmul", runtime.call("aten::conv2d", images, filters), matrix)
            x = runtime.call("aten::sort", runtime.call("aten::softmax.int", x, -1))[0]
            worst = max(worst, error_of(x, expected))
        return worst

    with ThreadPoolExecutor(8) as pool:
        error = max(pool.map(work, range(8)))
    yield {"largest_error": error}
    require(error < 1e-4, "a thread got a wrong result")


def a_bad_index(setting: Setting) -> Findings:
    runtime = setting.runtime()
    x = torch.ones(10, device=setting.device)
    try:
        runtime.call("aten::index_select", x, 0, torch.tensor([3, 77], device=setting.device))
        runtime.synchronize()
    except opmux.KernelError as error:
        yield {"message": str(error)}
        require("77" in str(error), "the error does not name the index")
    else:
        raise AssertionError("there was no error")
    require_that_it_works(setting, runtime)


def running_out_of_memory(setting: Setting) -> Findings:
    """A GPU is filled. The host would swap or kill instead, so it gets one absurd request."""
    runtime = setting.runtime()
    block = torch.cuda.mem_get_info()[1] // 16 if setting.on_gpu else 1 << 55
    allocate = functools.partial(runtime.call, "aten::empty.memory_format", dtype="uint8")
    held: list[opmux.Tensor] = []
    with contextlib.suppress(opmux.OutOfMemoryError):
        while len(held) <= 16:
            held.append(allocate([block], device=setting.device))
    yield {"blocks": len(held), "bytes_each": block}
    require(len(held) <= 16, "there was no error")
    # The cache must give its blocks back for a larger one.
    larger = len(held) // 2 * block
    held.clear()
    allocate([larger], device=setting.device)
    require_that_it_works(setting, runtime)
    runtime.release_device_memory()


def over_two_billion_elements(setting: Setting) -> Findings:
    runtime = setting.runtime()
    # Without a GPU, these calls would take minutes.
    rows = (1 << 19) + 3 if setting.on_gpu and not setting.small else 5
    x = torch.randint(100, (rows, 4096), dtype=torch.uint8, device=setting.device)
    x[-1, -1] = 200
    yield {"elements": x.numel()}
    last = torch.tensor([rows - 1, 0], device=setting.device)
    calls: list[tuple[str, tuple[Any, ...], Any]] = [
        ("add.Tensor", (x, x[0]), lambda: x + x[0]),
        ("contiguous", (x.t(),), lambda: x.t().contiguous()),
        ("cat", ([x, x[:2]],), lambda: torch.cat([x, x[:2]])),
        ("index_select", (x, 0, last), lambda: x[last]),
        ("amax", (x, [1]), lambda: x.amax(1)),
        ("argmax", (x,), lambda: last[0] * 4096 + 4095),
        ("sum", (x,), lambda: sum(part.sum() for part in x.split(1 << 15))),
    ]
    for op, args, expected in calls:
        result = from_dlpack(runtime.call(f"aten::{op}", *args))
        require(torch.equal(result, expected()), f"{op} is wrong")


def inside_the_callers_capture(setting: Setting) -> Findings:
    """The libraries' first use of all is captured, and the replay sees new inputs."""
    setting.use_side_stream()
    runtime = setting.runtime()
    x = torch.zeros(2, 8, 128, 64, device="cuda", dtype=torch.bfloat16)
    filters = torch.randn(8, 8, 1, 1, device="cuda", dtype=torch.bfloat16) / 4
    matrix = torch.randn(64, 64, device="cuda", dtype=torch.bfloat16) / 8
    results = []

    def layers() -> None:
        y = runtime.call("aten::linear", runtime.call("aten::conv2d", x, filters), matrix)
        y = runtime.call("aten::scaled_dot_product_attention", y, y, y)
        results.append(runtime.call("aten::mul.Tensor", y, 2))

    replay = captured(layers)
    for _ in range(2):
        x.normal_()
        replay()
        y = functional.linear(functional.conv2d(x, filters), matrix)
        error = error_of(results[0], 2 * functional.scaled_dot_product_attention(y, y, y))
        require(error < 0.05, f"a replay is off by {error}")
    yield {}


def items_for(setting: Setting) -> Items:
    items = [a_forked_child, dlpack_from_another_stream, eight_threads, a_bad_index]
    items += [running_out_of_memory, over_two_billion_elements]
    items += [inside_the_callers_capture] if setting.on_gpu else []
    return {item.__name__.replace("_", " "): functools.partial(item, setting) for item in items}


if __name__ == "__main__":
    main(items_for)
