"""The HTTP address of each operation, and the status of each result and error."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from worker_pool import SuspendOutcome, SuspendResult
from worker_pool.control._errors import ErrorBody
from worker_pool.control._operations import OPERATIONS, Operation
from worker_pool.control._responses import Pending, UnfinishedTurn

SESSION = "/api/sessions/{id}"
TURN = SESSION + "/turns/{turn_id}"
PATHS = {
    "list_sessions": "GET /api/sessions",
    "count_sessions": "GET /api/session-count",
    "import_session": "POST /api/import",
    "backup": "POST /api/backup",
    "purge": "POST /api/purge",
    "drain": "POST /api/drain",
    "suspend_all": "POST /api/suspend-all",
    "sweep": "POST /api/host-overload/sweep",
    "events": "GET /api/events",
    "get_session": f"GET {SESSION}",
    "submit": f"POST {SESSION}/turns",
    "list_turns": f"GET {SESSION}/turns",
    "get_reply": f"GET {TURN}",
    "stream_turn": f"GET {TURN}/stream",
    "get_deliveries": f"GET {TURN}/deliveries",
    "cancel": f"POST {TURN}/cancel",
    "compact": f"POST {SESSION}/compact",
    "interrupt": f"POST {SESSION}/interrupt",
    "wake": f"POST {SESSION}/wake",
    "suspend": f"POST {SESSION}/suspend",
    "wait_dormant": f"POST {SESSION}/wait-dormant",
    "configure": f"POST {SESSION}/configure",
    "adopt": f"POST {SESSION}/adopt",
    "get_history": f"GET {SESSION}/history",
    "send": f"POST {SESSION}/send",
    "resend": f"POST {SESSION}/resend",
    "edit": f"POST {SESSION}/edit",
    "recall": f"POST {SESSION}/recall",
    "transfer": f"POST {SESSION}/transfer",
    "export": f"POST {SESSION}/export",
    "close": f"POST {SESSION}/close",
    "delete": f"POST {SESSION}/delete",
    "take": "POST /api/outbox/take",
    "ack": "POST /api/outbox/ack",
    "configure_outbox": "POST /api/outbox/configure",
    "read_file": "GET /api/outbox/files/{receipt}",
    "list_approvals": "GET /api/approvals",
    "answer_approval": "POST /api/approvals/{id}",
}
ERROR_STATUSES = {
    "invalid_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "session_not_active": 404,
    "turn_not_found": 404,
    "handle_not_found": 404,
    "approval_not_found": 404,
    "method_not_allowed": 405,
    "session_transferring": 409,
    "adopt_suspend_unsupported": 409,
    "backend_not_suspendable": 409,
    "too_large": 413,
    "queue_full": 429,
    "store_error": 500,
    "internal": 500,
    "start_failed": 502,
    "sink_failed": 502,
    "pool_closed": 503,
}
UNFINISHED = (UnfinishedTurn, Pending)
"""These results have the status 202."""
KEY_HEADER, WAIT_HEADER, RECEIPT_HEADER = "Idempotency-Key", "Prefer", "Outbox-Receipt"


@dataclass(frozen=True)
class Route:
    operation: Operation
    method: str
    path: str


ROUTES = [Route(operation, *PATHS[name].split()) for name, operation in OPERATIONS.items()]


class SuspendAccepted(Struct, kw_only=True):
    """The session was suspended, will be after its turn, or had no worker."""

    ok: Literal[True] = True
    suspended: bool
    reason: SuspendOutcome


def present(result: object) -> tuple[int, object]:
    """Return the status and the body for an operation's result."""
    if isinstance(result, SuspendResult):
        if result.outcome in ERROR_STATUSES:
            return ERROR_STATUSES[result.outcome], ErrorBody(error=result.outcome)
        suspended = result.outcome is SuspendOutcome.SUSPENDED
        return 200, SuspendAccepted(suspended=suspended, reason=result.outcome)
    return (202 if isinstance(result, UNFINISHED) else 200), result
