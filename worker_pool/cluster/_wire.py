"""What a caller and a node say to each other.

A request is a line with a `RequestHead`, and then a `RequestBody`. A response is a line with a
`ResponseHead`, and then the result. All of it is JSON, and a large body goes as an offer.
"""

from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from worker_pool import InvalidRequest, NodeDown, PoolError
from worker_pool._operations import OPERATIONS, Traits
from worker_pool._operations.errors import ERROR_CODES, ErrorBody
from worker_pool._operations.requests import LengthUnit

T = TypeVar("T", bound=Struct)
V = TypeVar("V")

WAIT_S = 2
"""A node answers within this time, with `pending` if it must."""
POLL_S = 1.5
LEASE_S = 6
"""A bot holds an outbox item, an approval or a transfer for this long after its last poll."""

_FINISH = Traits(effect="finish", creates=False, retires=False, retry="safe")
_POLL = Traits(effect="poll", creates=False, retires=False, retry="safe")
_CHANGE = Traits(effect="change", creates=False, retires=False, retry="safe")
CLUSTER_OPERATIONS = {
    "status": _FINISH,
    "take_items": _POLL,
    "end_poll": _FINISH,
    "ack_item": _FINISH,
    "take_approvals": _POLL,
    "ask_user": _CHANGE,
    "poll_stream": _POLL,
    "drain_node": _CHANGE,
    "arrive": _CHANGE,
    "begin_transfer": _CHANGE,
    "step_transfer": _CHANGE,
}
"""The operations that a node has beside those of the table."""
ERROR_TYPES: dict[str, type[Exception]] = {code: kind for kind, code in ERROR_CODES.items()} | {
    "too_large": InvalidRequest,
    "turn_not_found": InvalidRequest,
    "node_down": NodeDown,
}


class RequestHead(Struct):
    operation: str
    key: str
    """A change runs once for each key, however often it is sent."""
    instance: str | None = None
    """The run of the node that the key is meant for. Any other run answers `restarted`."""
    receipt: str | None = None
    """The outbox item whose sink is making this call."""
    traceparent: str | None = None


class RequestBody(Struct):
    fields: dict[str, Any]
    session: str | None = None
    files: list[tuple[str, str]] = []
    """The name of each file, and of its offer."""


class ResponseHead(Struct):
    status: Literal["done", "pending", "failed", "refused", "restarted"]
    """After `refused` or `restarted` this request has changed nothing."""
    instance: str
    error: ErrorBody | None = None


class NodeStatus(Struct):
    live: int
    sessions: int
    max_live: int
    max_file_bytes: int
    agents: list[str]
    accepting: bool


class SinkSettings(Struct):
    max_chars: int
    markdown: bool
    length: LengthUnit
    preview_every_s: float
    previews: bool
    typing: bool
    approvals: bool = False


class RemoteError(PoolError):
    """A node failed in a way that has no public type of its own."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def traits_of(operation: str) -> Traits:
    if operation in CLUSTER_OPERATIONS:
        return CLUSTER_OPERATIONS[operation]
    if operation not in OPERATIONS:
        raise InvalidRequest(f"this node has no operation {operation!r}: upgrade it")
    return OPERATIONS[operation].traits


def to_exception(error: ErrorBody) -> Exception:
    message = str(error.message)
    kind = ERROR_TYPES.get(error.error)
    return kind(message) if kind else RemoteError(error.error, message)


def frame(head: Struct, body: bytes = b"") -> bytes:
    return msgspec.json.encode(head) + b"\n" + body


def unframe(data: bytes, kind: type[T]) -> tuple[T, bytes]:
    head, _, body = data.partition(b"\n")
    return msgspec.json.decode(head, type=kind), body


def typed(data: object, kind: type[V]) -> V:
    """Make a public type from plain data. A field that only a newer release knows is ignored."""
    return msgspec.convert(data, kind, dec_hook=lambda _, text: Path(text))
