"""Loads a model into opmux and its peers, and checks what each gives before it is timed."""

import functools
import importlib
import os
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple

import model_peers
import numpy as np
import torch
from bench_common import BOUND
from model_accuracy import error_of
from model_files import ModelFiles
from model_peers import EAGER, INDUCTOR, Contender

import opmux

COMPILED = 'backend="opmux"'


class Lineup(NamedTuple):
    ours: dict[str, Contender]
    peers: dict[str, Contender]
    left_out: dict[str, str]  # the other peers, with the reasons


def _ours(files: ModelFiles, runtime: opmux.Runtime, form: str) -> Contender:
    if form != COMPILED:
        return functools.partial(runtime.load(files.program(form)), **np.load(files.inputs()))
    options: Any = {"runtime": runtime}
    compiled = torch.compile(files.case.model, backend="opmux", options=options)
    return functools.partial(compiled, *files.case.args)


def _inductor(files: ModelFiles) -> Contender:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(files.folder.resolve() / "inductor")
    run = functools.partial(torch.compile(files.case.model), *files.case.args)
    # Freezing folds and packs the weights. It happens in the first call, which compiles.
    config = importlib.import_module("torch._inductor.config")
    with config.patch(freezing=True), torch.inference_mode():
        run()
    return run


def _peer(files: ModelFiles, peer: str, threads: int) -> Contender:
    if peer == EAGER:
        return functools.partial(files.case.model, *files.case.args)
    if peer == INDUCTOR:
        return _inductor(files)
    return model_peers.load(peer, files.for_peer(peer), dict(np.load(files.inputs())), threads)


def line_up(files: ModelFiles, forms: Sequence[str], peers: Sequence[str], threads: int) -> Lineup:
    """Run the contenders under `inference_mode`, as they are here, or they compile again."""
    torch.compiler.reset()
    expected = files.expected_outputs()

    def error_from(run: Contender) -> float:
        with torch.inference_mode():
            return error_of(run(), expected)

    runtime = opmux.Runtime(threads=threads)
    lineup = Lineup({form: _ours(files, runtime, form) for form in forms}, {}, {})
    for name, run in lineup.ours.items():
        if not (error := error_from(run)) <= BOUND:
            raise SystemExit(f"{files.name}, {name}: off by {error:.1e}; is the cache stale?")
    for peer in peers:
        try:
            run = _peer(files, peer, threads)
            error = error_from(run)
        except Exception as failure:  # Each peer has its own errors for a model that it lacks.
            traceback.print_exc()
            lineup.left_out[peer] = f"raises {type(failure).__name__}"
            continue
        if error <= BOUND:
            lineup.peers[peer] = run
        else:
            lineup.left_out[peer] = f"off by {error:.1e}"
    return lineup
