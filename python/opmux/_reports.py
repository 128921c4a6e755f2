"""What a runtime tells about itself. The keys are those of the command's JSON."""

from typing import TypedDict


class PluginInfo(TypedDict):
    name: str
    path: str
    priority: int
    status: str
    reason: str


class Op(TypedDict):
    name: str
    schema: str
    kind: str
    plugins: dict[str, list[str]]
    registered_as: str


class Candidate(TypedDict):
    plugin: str
    reason: str


class Explanation(TypedDict):
    op: str
    dtype: str
    chosen: str | None
    summary: str
    candidates: list[Candidate]


class Fallback(TypedDict):
    op: str
    dtype: str
    plugin: str
    count: int
    through_host: bool
