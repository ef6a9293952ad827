"""Turns the agent's requests for permission into approvals, and their answers into options."""

import os
from dataclasses import dataclass

from bridge.tail import Row
from worker_pool._ipc.protocol import ApprovalAsked, ApprovalWithdrawn, Log
from worker_pool._worker.drivers.acp.rpc import RpcClient
from worker_pool._worker.drivers.base import approval

CALL_FIELDS = ("content", "kind", "locations", "name", "rawInput", "title")
FILE_KINDS = ("delete", "edit", "move", "read")
MAX_OPEN_CALLS = 1000
CANCELLED = {"outcome": {"outcome": "cancelled"}}


@dataclass(frozen=True)
class PendingRequest:
    id: object
    option_ids: dict[str, str]
    """The id of an option of each kind. Only the kinds mean the same on every agent."""


class PermissionRequests:
    def __init__(self, rpc: RpcClient) -> None:
        self._rpc = rpc
        self._pending: dict[str, PendingRequest] = {}
        self._open_calls: dict[str, Row] = {}

    def note_call(self, update: Row) -> Row:
        """Return all that is known of a tool call. A request may name it by its id alone."""
        known = self._open_calls.pop(update["toolCallId"], {})
        call = known | {name: update[name] for name in CALL_FIELDS if update.get(name) is not None}
        is_over = update.get("status") in ("completed", "failed")
        if not is_over and len(self._open_calls) < MAX_OPEN_CALLS:
            self._open_calls[update["toolCallId"]] = call
        return call

    def add(self, id: object, options: list[Row]) -> None:
        """Keep a request until it is answered. The id of its approval is `repr(id)`."""
        option_ids = {option["kind"]: option["optionId"] for option in reversed(options)}
        self._pending[repr(id)] = PendingRequest(id, option_ids)

    def answer(self, approval_id: str, allow: bool, extra: Row) -> list[Log]:
        """Choose an option that holds once. The agent may save any other in the user's settings."""
        if not (request := self._pending.pop(approval_id, None)):
            return []
        option_id = request.option_ids.get("allow_once" if allow else "reject_once")
        if option_id is not None:
            chosen = {"outcome": "selected", "optionId": option_id}
            self._rpc.respond(request.id, {"outcome": chosen} | extra)
            return []
        self._rpc.respond(request.id, CANCELLED)
        return [Log("a tool was denied, since the agent can't allow it just once")] if allow else []

    def withdraw(self, id: object) -> list[ApprovalWithdrawn]:
        if not self._pending.pop(repr(id), None):
            return []
        self._rpc.respond(id, CANCELLED)
        return [ApprovalWithdrawn(repr(id))]

    def withdraw_all(self) -> list[ApprovalWithdrawn]:
        self._open_calls.clear()
        requests = list(self._pending.values())
        return [event for request in requests for event in self.withdraw(request.id)]


def describe(approval_id: str, call: Row) -> ApprovalAsked:
    kind, arguments = call.get("kind", "other"), call.get("rawInput")
    if not (arguments and isinstance(arguments, dict)):
        arguments = call
    subject = None
    if kind == "execute":
        subject = arguments.get("command")
    elif kind in FILE_KINDS:
        subject = ", ".join(_paths(call))
    # Every MCP tool has the kind "other", so only the title tells one from another.
    tool = call.get("name") or (call.get("title", kind) if kind == "other" else kind)
    return approval(approval_id, str(tool), arguments, subject=subject)


def only_reads_inside(call: Row, folder: str) -> bool:
    paths = _paths(call)
    if not (folder and paths and call.get("kind") == "read"):
        return False
    inside = os.path.realpath(folder) + os.sep
    return all(os.path.isabs(path) and os.path.realpath(path).startswith(inside) for path in paths)


def _paths(call: Row) -> list[str]:
    return [location["path"] for location in call.get("locations", [])]
