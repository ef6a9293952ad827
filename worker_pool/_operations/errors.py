"""The one error of the control API, and its codes. Each transport sends it in its own way."""

import logging
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from worker_pool import (
    HandleNotFound,
    InvalidRequest,
    PoolClosed,
    QueueFull,
    StartFailed,
    StoreError,
)

log = logging.getLogger("worker_pool")

ERROR_CODES: dict[type[Exception], str] = {
    InvalidRequest: "invalid_request",
    HandleNotFound: "handle_not_found",
    QueueFull: "queue_full",
    StoreError: "store_error",
    StartFailed: "start_failed",
    PoolClosed: "pool_closed",
}


class ErrorBody(Struct, kw_only=True):
    """Why a request failed. `field` names a field that is missing, unknown or of the wrong type."""

    ok: Literal[False] = False
    error: str
    message: str | UnsetType = UNSET
    field: str | UnsetType = UNSET


class ApiError(Exception):
    """A failed request. Its text is safe to send to the caller."""

    def __init__(self, code: str, message: str, *, field: str | UnsetType = UNSET) -> None:
        super().__init__(message)
        self.body = ErrorBody(error=code, message=message, field=field)


def invalid_field(field: str, problem: str) -> ApiError:
    return ApiError("invalid_request", f"{field} {problem}", field=field)


def as_api_error(error: Exception) -> ApiError:
    """Convert any exception. An unexpected one is logged and only named: it may hold secrets."""
    if isinstance(error, ApiError):
        return error
    for kind, code in ERROR_CODES.items():
        if isinstance(error, kind):
            return ApiError(code, str(error))
    log.error("a request to the control API failed", exc_info=error)
    return ApiError("internal", f"{type(error).__name__}: see the host's log")
