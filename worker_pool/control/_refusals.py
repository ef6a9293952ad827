"""Turns whatever a request raises into a status and a JSON body."""

import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from worker_pool import (
    HandleNotFound,
    InvalidRequest,
    PoolClosed,
    QueueFull,
    StartFailed,
    StoreError,
)

log = logging.getLogger("worker_pool")

KNOWN_ERRORS: dict[type[Exception], tuple[int, str]] = {
    InvalidRequest: (400, "invalid_request"),
    web.RequestPayloadError: (400, "invalid_request"),
    HandleNotFound: (404, "handle_not_found"),
    QueueFull: (429, "queue_full"),
    StoreError: (500, "store_error"),
    StartFailed: (502, "start_failed"),
    PoolClosed: (503, "pool_closed"),
}
HTTP_ERRORS = {404: "not_found", 405: "method_not_allowed", 413: "too_large"}


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"ok": False, "error": code, "message": message}
        if field is not None:
            self.body["field"] = field

    def response(self) -> web.Response:
        return web.json_response(self.body, status=self.status)


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Exception as error:
        response = as_refusal(error).response()
        if isinstance(error, web.HTTPMethodNotAllowed):
            response.headers["Allow"] = error.headers["Allow"]
        return response


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, web.HTTPException):
        code = HTTP_ERRORS.get(error.status, "invalid_request")
        return Refusal(error.status, code, error.text or error.reason)
    for kind, (status, code) in KNOWN_ERRORS.items():
        if isinstance(error, kind):
            return Refusal(status, code, str(error))
    log.error("a request to the control API failed", exc_info=error)
    return Refusal(500, "internal", f"{type(error).__name__}: see the host's log")
