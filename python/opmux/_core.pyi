from collections.abc import Mapping, Sequence
from typing import Any, final

__version__: str

@final
class Tensor:
    """A result. Any DLPack consumer takes it without a copy."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""

    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    def tolist(self) -> Any: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    @property
    def _storage_offset(self) -> int: ...
    @property
    def _storage_address(self) -> int: ...
    def _is(self, other: Tensor, /) -> bool: ...

@final
class Runtime:
    def __init__(
        self,
        config: str | None,
        load: Sequence[str],
        backends: Sequence[str],
        threads: int,
        seed: int,
        /,
    ) -> None: ...
    def call(self, op: str, args: tuple[object, ...], kwargs: Mapping[str, object], /) -> Any: ...
    def plugins(self) -> list[tuple[str, str, int, str, str]]: ...
    def ops(self, glob: str, /) -> list[tuple[str, str, str, dict[str, list[str]]]]: ...
    def explain(
        self, op: str, dtype: object, elements: int, /
    ) -> tuple[str, str, str, str, list[tuple[str, str]]]: ...
    def fallbacks(self) -> list[tuple[str, str, str, int]]: ...
    def threads(self) -> int: ...
    def seed(self, seed: int, /) -> None: ...

def from_storage(
    storage: object,
    dtype: object,
    sizes: Sequence[int],
    strides: Sequence[int],
    offset: int,
    /,
) -> Tensor: ...
