"""The outcomes that the pool gives a turn itself, when the CLI gave it none."""

from worker_pool._ipc.protocol import TurnResult
from worker_pool._records import replace
from worker_pool._results import ErrorCode, Outcome

CAUSES = {
    ErrorCode.CRASHED: "the session's processes ended before the turn did",
    ErrorCode.SHUTDOWN: "the pool was shut down",
    ErrorCode.STOPPED: "the turn was stopped",
    ErrorCode.TIMEOUT: "the turn ran for longer than turn_timeout_s",
}
STALLED = "the turn showed no sign of life for stall_timeout_s"
REWIND = "if later prompts are rejected too, `rewind` the turn that caused it"
MERGED = TurnResult(Outcome.MERGED)
UNRECORDABLE = TurnResult(
    Outcome.FAILED,
    error_code=ErrorCode.API,
    error_message="the turn's outcome could not be recorded: it is in the CLI's transcript",
)


def interrupted(cause: ErrorCode, message: str | None = None) -> TurnResult:
    return TurnResult(Outcome.INTERRUPTED, error_code=cause, error_message=message or CAUSES[cause])


def start_failed(message: str) -> TurnResult:
    return TurnResult(Outcome.FAILED, error_code=ErrorCode.START_FAILED, error_message=message)


def agent_missing(name: str) -> TurnResult:
    return start_failed(f"this pool has no agent {name!r}: add it, or close the session")


def steer_unconfirmed(cause: ErrorCode) -> TurnResult:
    return interrupted(cause, "the prompt was passed to a turn that ended before it was answered")


def with_cause(result: TurnResult, cause: ErrorCode, message: str | None) -> TurnResult:
    """Add what no transcript shows: why a turn was interrupted, or the cure for a rejection."""
    if result.error_code == ErrorCode.REJECTED and not result.error_message.startswith("a hook"):
        return replace(result, error_message=f"{result.error_message} ({REWIND})")
    if result.outcome != Outcome.INTERRUPTED or result.error_code:
        return result
    return replace(result, text="", error_code=cause, error_message=message or CAUSES[cause])
