"""Saves small models, and their inputs, for the command to run."""

import io

import numpy as np
import torch
from torch.export.pt2_archive._package import package_pt2


def save_model(file, model, *args, **options):
    """Writes FILE.pt2, and the inputs as FILE.npz. Returns both paths."""
    paths = file.with_suffix(".pt2"), file.with_suffix(".npz")
    np.savez(paths[1], *[arg.numpy() for arg in args])
    torch.export.save(torch.export.export(model.eval(), args, **options), paths[0])
    return paths


def archive_of(**programs):
    """The bytes of a .pt2 file that holds these exported programs."""
    file = io.BytesIO()
    package_pt2(file, exported_programs=programs)
    return file.getvalue()


class Functional(torch.nn.Module):
    """Calls `function(*inputs, **buffers)`."""

    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, *inputs):
        return self.function(*inputs, **dict(self.named_buffers()))
