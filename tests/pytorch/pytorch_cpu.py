"""PyTorch's CPU kernels as a plugin. known_failures.toml lists what they get wrong."""

import opmux.torch

plugin = opmux.torch.plugin("cpu")
