"""opmux.torch.export keeps the length of a recurrent layer's input dynamic."""

import pytest
import torch
from model_checks import Function, assert_matches, eager, exported
from torch import nn
from torch.export import Dim

LAYERS = {
    "lstm": lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2),
    "gru": lambda: nn.GRU(3, 4, batch_first=True, bias=False),
    "rnn": lambda: nn.RNN(3, 4, 2, batch_first=True, nonlinearity="relu"),
}


@pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore:LSTM with projections")
@pytest.mark.parametrize("name", LAYERS)
def test_any_length(name, runtime, tmp_path):
    model = Function(lambda m, x: m.layer(x))
    model.layer = LAYERS[name]().eval()
    program = runtime.load(exported(model, (torch.randn(2, 5, 3),), tmp_path, (({1: Dim("n")},),)))
    for length in 1, 5, 200:
        x = torch.randn(2, length, 3)
        assert_matches(program(x), eager(model, x))
