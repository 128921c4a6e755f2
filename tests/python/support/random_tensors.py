"""Seeded random shapes and tensors, for the property tests."""

import random

import torch

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
REALS = (torch.bool, *INTEGERS, *FLOATS)
COMPLEXES = (torch.complex64, torch.complex128)
SPECIALS = (float("nan"), float("inf"), -float("inf"), 0.0, -0.0)


class Draw(random.Random):
    def shape(self, min_rank=0, max_rank=4, sizes=(0, 1, 1, 2, 2, 3, 3, 4, 5, 7)):
        return [self.choice(sizes) for _ in range(self.randint(min_rank, max_rank))]

    def dim(self, rank):
        """Valid, and negative half of the time."""
        return self.randrange(-max(rank, 1), max(rank, 1))

    def broadcastable(self, shape):
        kept = shape[self.randint(0, len(shape)) :] if self.random() < 0.3 else shape
        return [1 if self.random() < 0.2 else size for size in kept]

    def tensor(self, shape, dtype=torch.float32, low=-9, high=9, specials=False):
        """In a random layout. `specials` puts NaN, infinities and zeros in a few places."""
        generator = torch.Generator().manual_seed(self.getrandbits(32))
        if dtype == torch.bool:
            values = torch.randint(0, 2, shape, generator=generator)
        elif dtype in INTEGERS:
            low = max(low, 0) if dtype == torch.uint8 else low
            values = torch.randint(low, high + 1, shape, generator=generator)
        else:
            parts = torch.rand([2, *shape], generator=generator, dtype=torch.float64)
            parts = low + (high - low) * parts
            values = torch.complex(parts[0], parts[1]) if dtype.is_complex else parts[0].clone()
        if specials and dtype in FLOATS and values.numel() > 0:
            for special in self.sample(SPECIALS, self.randint(0, 3)):
                values.view(-1)[self.randrange(values.numel())] = special
        return self.relaid(values.to(dtype))

    def relaid(self, tensor):
        """The same values: contiguous, channels-last, permuted, or with gaps."""
        kind = self.choice(("contiguous", "contiguous", "channels-last", "permuted", "gapped"))
        rank = tensor.dim()
        if kind == "channels-last" and rank in (4, 5):
            layout = torch.channels_last if rank == 4 else torch.channels_last_3d
            return tensor.contiguous(memory_format=layout)
        if kind not in ("permuted", "gapped"):
            return tensor.contiguous()
        order = self.sample(range(rank), rank)
        steps = [self.randint(1, 2) if kind == "gapped" else 1 for _ in order]
        sizes = [tensor.shape[dim] * step for dim, step in zip(order, steps, strict=True)]
        memory = torch.zeros(sizes, dtype=tensor.dtype)
        view = memory[tuple(slice(step - 1, None, step) for step in steps)]
        return view.permute([order.index(dim) for dim in range(rank)]).copy_(tensor)
