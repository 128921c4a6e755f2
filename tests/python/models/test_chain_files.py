"""The files that `./dev bench programs` writes without PyTorch."""

import architectures  # noqa: F401 (puts the benchmarks' folder on the path)
import torch
from chain_files import write_chain


def test_a_chain_applies_its_ops_at_any_size(runtime, tmp_path):
    program = runtime.load(write_chain(tmp_path / "chain.pt2", ["t", "sin", "sin"] * 3))
    for rows in (4, 9):
        x = expected = torch.randn(rows, 2)
        for _ in range(3):
            expected = expected.t().sin().sin()
        torch.testing.assert_close(torch.from_dlpack(program(x)[0]), expected)
