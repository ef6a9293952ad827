"""The HTTP status and body of each result and error. A command on a cluster reads them too."""

from typing import Literal

from msgspec import Struct

from worker_pool import SuspendOutcome, SuspendResult
from worker_pool._operations.errors import ErrorBody
from worker_pool._operations.responses import Pending, UnfinishedTurn

ERROR_STATUSES = {
    "invalid_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "session_not_active": 404,
    "turn_not_found": 404,
    "handle_not_found": 404,
    "approval_not_found": 404,
    "tool_call_not_found": 404,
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
