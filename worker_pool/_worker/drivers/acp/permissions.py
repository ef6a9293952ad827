"""Turns the agent's requests for permission into approvals, and their answers into options."""

import os
from collections.abc import Callable, Iterable

from bridge.tail import Row
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked, ApprovalWithdrawn, Log
from worker_pool._records import record, replace
from worker_pool._worker.drivers.decisions import approval
from worker_pool._worker.drivers.rpc import RpcClient
from worker_pool._worker.drivers.steps import host_tools_by_title, known_kind

CALL_FIELDS = ("content", "kind", "locations", "name", "rawInput", "title", "toolCallId")
FILE_KINDS = ("delete", "edit", "move", "read")
MAX_OPEN_CALLS = 1000


@record
class PendingRequest:
    """A request of the agent that waits for the approver."""

    id: object
    asked: ApprovalAsked
    result_for: Callable[[ApprovalAnswer], Row | None]
    """Return the response's result, or None if the agent offers no way to give this answer."""
    cancelled: Row
    """The result that withdraws the request."""


class PermissionRequests:
    def __init__(self, rpc: RpcClient) -> None:
        self.open_calls: dict[str, Row] = {}
        self._rpc = rpc
        self._pending: dict[str, PendingRequest] = {}

    def note_call(self, update: Row) -> Row:
        """Return all that is known of a tool call. A request may name it by its id alone."""
        known = self.open_calls.pop(update["toolCallId"], {})
        call = known | {name: update[name] for name in CALL_FIELDS if update.get(name) is not None}
        is_over = update.get("status") in ("completed", "failed")
        if not is_over and len(self.open_calls) < MAX_OPEN_CALLS:
            self.open_calls[update["toolCallId"]] = call
        return call

    def add(self, request: PendingRequest) -> None:
        self._pending[request.asked.id] = request

    def answer(self, answer: ApprovalAnswer) -> list[Log]:
        if not (request := self._pending.pop(answer.id, None)):
            return []
        result = request.result_for(answer)
        self._rpc.respond(request.id, result or request.cancelled)
        if answer.allow and not result:
            return [Log("a tool was denied, since the agent can't allow it just once")]
        return []

    def withdraw(self, id: object) -> list[ApprovalWithdrawn]:
        if not (request := self._pending.pop(approval_id(id), None)):
            return []
        self._rpc.respond(id, request.cancelled)
        return [ApprovalWithdrawn(request.asked.id)]

    def withdraw_all(self) -> list[ApprovalWithdrawn]:
        self.open_calls.clear()
        requests = list(self._pending.values())
        return [event for request in requests for event in self.withdraw(request.id)]


def approval_id(request_id: object) -> str:
    """A request's id is a number or a string, and 1 is another id than "1"."""
    return repr(request_id)


def permission_request(
    id: object, call: Row, options: list[Row], denial_extras: Callable[[str | None], Row]
) -> PendingRequest:
    """Only an option that holds once is chosen. The agent may save any other in its settings."""
    # The ids of the options differ between agents, and only their kinds have a fixed meaning.
    option_ids = {option["kind"]: option["optionId"] for option in reversed(options)}

    def result_for(answer: ApprovalAnswer) -> Row | None:
        option_id = option_ids.get("allow_once" if answer.allow else "reject_once")
        if option_id is None:
            return None
        extras = {} if answer.allow else denial_extras(answer.reason)
        return {"outcome": {"outcome": "selected", "optionId": option_id}} | extras

    cancelled = {"outcome": {"outcome": "cancelled"}}
    return PendingRequest(id, _describe(id, call), result_for, cancelled)


def _describe(id: object, call: Row) -> ApprovalAsked:
    kind, arguments = call.get("kind", "other"), call.get("rawInput")
    if not (arguments and isinstance(arguments, dict)):
        arguments = {name: value for name, value in call.items() if name != "toolCallId"}
    subject = None
    if kind == "execute":
        subject = arguments.get("command")
    elif kind in FILE_KINDS:
        subject = ", ".join(_paths(call))
    # Every MCP tool has the kind "other", so only the title tells one from another.
    tool = call.get("name") or (call.get("title", kind) if kind == "other" else kind)
    asked = approval(approval_id(id), str(tool), arguments, subject=subject)
    return replace(asked, kind=known_kind(kind), step=call["toolCallId"])


def only_reads_inside(call: Row, folder: str) -> bool:
    paths = _paths(call)
    if not (folder and paths and call.get("kind") == "read"):
        return False
    inside = os.path.realpath(folder) + os.sep
    return all(os.path.isabs(path) and os.path.realpath(path).startswith(inside) for path in paths)


def is_host_tool(call: Row, names: Iterable[str]) -> bool:
    """ACP has no field for an MCP call's server, so each agent has its own way to name one.

    Only a call of the kind "other" counts, since a model chooses the title of a command.
    """
    shown = call.get("name") or call.get("title")
    return call.get("kind") == "other" and str(shown) in host_tools_by_title(names)


def _paths(call: Row) -> list[str]:
    return [location["path"] for location in call.get("locations", [])]
