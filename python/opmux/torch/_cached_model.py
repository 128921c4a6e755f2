"""A language model of transformers, with a KV cache of a fixed size in its buffers."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import Cache, CacheLayerMixin


def logits_after(
    model: Any, input_ids: torch.Tensor, positions: torch.Tensor, cache: Cache, slots: int
) -> torch.Tensor:
    """Calls the model as `generate` does. With this call's tokens, the cache has `slots` slots."""
    accepted = inspect.signature(model.forward).parameters
    optional = {"position_ids": positions[None], "logits_to_keep": 1}
    outputs = model(
        input_ids=input_ids,
        # Nothing is padding. The model adds the causal mask, which hides the empty slots too.
        attention_mask=torch.ones(1, slots, dtype=torch.int64, device=input_ids.device),
        past_key_values=cache,
        use_cache=True,
        return_dict=True,
        **{name: value for name, value in optional.items() if name in accepted},
    )
    logits: torch.Tensor = outputs.logits[:, -1:]
    return logits.float()


class _Slots(torch.nn.Module):
    """Room for one layer's keys and values, in the shapes and dtypes of those in `example`."""

    keys: torch.Tensor
    values: torch.Tensor

    def __init__(self, example: Any, count: int) -> None:
        super().__init__()
        for name in "keys", "values":
            batch, heads, _, features = (like := getattr(example, name)).shape
            self.register_buffer(name, like.new_zeros(batch, heads, count, features))


class _CacheLayer(CacheLayerMixin):  # type: ignore[no-untyped-call]
    """One layer's slots, during one call. All layers share the positions, which saves kernels.

    A layer with a sliding window keeps every token too, and the model's mask hides the old ones.
    """

    is_compileable = True

    def __init__(
        self, slots: Any, start: torch.Tensor, end: torch.Tensor, positions: torch.Tensor
    ) -> None:
        self.keys, self.values, self.is_initialized = slots.keys, slots.values, True
        self._slots, self._length, self._end, self._positions = slots, start, end, positions

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        """The slots exist already."""

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self._length = self._end
        return (
            self._slots.keys.index_copy_(2, self._positions, key_states),
            self._slots.values.index_copy_(2, self._positions, value_states),
        )

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_max_cache_shape(), 0

    def get_seq_length(self) -> Any:
        return self._length

    def get_max_cache_shape(self) -> int:
        return int(self._slots.keys.size(2))


class CachedModel(torch.nn.Module):
    """Takes the next tokens of a text, and gives the logits of the last."""

    length: torch.Tensor

    def __init__(self, model: Any, example_layers: Sequence[Any], max_length: int) -> None:
        super().__init__()
        self.model = model
        self.max_length = max_length
        self.cache = torch.nn.ModuleList(_Slots(layer, max_length) for layer in example_layers)
        self.register_buffer("length", torch.zeros((), dtype=torch.int64, device=model.device))

    def forward(self, input_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        count = input_ids.size(1)
        # A program lets a size of 0 pass, whatever its range.
        torch.ops.aten._assert_scalar(count > 0, "input_ids must hold at least one token")
        end = self.length + count
        torch.ops.aten._assert_async.msg(
            end <= self.max_length,
            f"the text would be longer than max_length, {self.max_length} tokens: "
            "call reset() to start anew, or export the model with a larger max_length",
        )
        positions = torch.arange(count, device=input_ids.device) + self.length
        cache = Cache([_CacheLayer(slots, self.length, end, positions) for slots in self.cache])
        logits = logits_after(self.model, input_ids, positions, cache, self.max_length)
        self.length.copy_(end)
        return {"logits": logits}
