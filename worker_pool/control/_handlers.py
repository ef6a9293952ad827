"""Turns an HTTP request into a call of an operation, and the result into a response."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from worker_pool import Limits, PoolError, _json, _traces
from worker_pool._operations import Operation
from worker_pool._operations.codec import to_json, to_json_in_steps
from worker_pool._operations.errors import ApiError, as_api_error, invalid_field
from worker_pool._operations.requests import MAX_WAIT_S, ApiRequest, ReadFile
from worker_pool._operations.service import Service, parse
from worker_pool._operations.statuses import ERROR_STATUSES, present

KEY_HEADER, WAIT_HEADER, RECEIPT_HEADER = "Idempotency-Key", "Prefer", "Outbox-Receipt"
BYTES_PER_ESCAPED_CHAR = 12
BYTES_BESIDE_PROMPT = 1024 * 1024
KEEP_ALIVE_S = 15
COMMENT = b":\n\n"
PREFERRED_WAIT = re.compile(r"\bwait\s*=\s*([0-9]{1,9}(?:\.[0-9]+)?)", re.IGNORECASE)
HTTP_ERRORS = {404: "not_found", 405: "method_not_allowed", 413: "too_large"}


def route_def(service: Service, operation: Operation, limits: Limits) -> web.RouteDef:
    most_bytes = limits.max_prompt_chars * BYTES_PER_ESCAPED_CHAR + BYTES_BESIDE_PROMPT
    if "files" in operation.request.__struct_fields__:
        most_bytes += limits.max_file_bytes * 4 // 3  # Base64 makes four bytes of three.

    async def handle(http: web.Request) -> web.StreamResponse:
        request = await _read_request(http.clone(client_max_size=most_bytes), operation)
        if operation.is_stream:
            return await _send_events(http, await service.open_stream(operation, request))
        if isinstance(request, ReadFile):
            return await _send_file(http, service, operation, request)
        wait = PREFERRED_WAIT.search(http.headers.get(WAIT_HEADER, ""))
        result = await service.call(
            operation,
            request,
            key=http.headers.get(KEY_HEADER),
            wait_s=min(float(wait[1]), MAX_WAIT_S) if wait else None,
            receipt=http.headers.get(RECEIPT_HEADER),
            traceparent=http.headers.get(_traces.HEADER),
        )
        status, body = present(result)
        return web.json_response(text=await to_json_in_steps(body), status=status)

    path = operation.path.replace("}", ":[^/]+}")  # The default refuses an id with braces.
    if operation.http_method == "GET":
        has_head = not operation.is_stream and operation.request is not ReadFile
        return web.get(path, handle, allow_head=has_head)
    return web.post(path, handle)


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as error:
        code = HTTP_ERRORS.get(error.status, "invalid_request")
        response = error_response(ApiError(code, error.text or error.reason))
        response.set_status(error.status)
        if isinstance(error, web.HTTPMethodNotAllowed):
            response.headers["Allow"] = error.headers["Allow"]
        return response
    except web.RequestPayloadError as error:
        return error_response(ApiError("invalid_request", str(error)))
    except Exception as error:
        return error_response(as_api_error(error))


def error_response(error: ApiError) -> web.Response:
    return web.json_response(error.body, status=ERROR_STATUSES[error.body.error], dumps=to_json)


async def _read_request(http: web.Request, operation: Operation) -> ApiRequest:
    is_post = http.method == "POST"
    fields = await _read_body(http) if is_post else dict(http.query)
    known = [name for name in operation.request.__struct_fields__ if name not in http.match_info]
    for name in fields.keys() - known:
        takes = ", ".join(known) or "none"
        raise invalid_field(name, f"is no field of this route, which takes {takes}")
    return parse(operation, fields | dict(http.match_info), strict=is_post)


async def _read_body(http: web.Request) -> dict[str, Any]:
    for name in http.query:
        raise invalid_field(name, "can't be in the query: a POST takes its fields as JSON")
    return _json_object(await http.read())


def _json_object(data: bytes) -> dict[str, Any]:
    try:
        fields = _json.loads(data) if data.strip() else {}
    except ValueError as error:
        raise invalid_field("body", f"is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise invalid_field("body", "must be a JSON object")
    return fields


async def _send_file(
    http: web.Request, service: Service, operation: Operation, request: ReadFile
) -> web.StreamResponse:
    chunk = await service.call(operation, request)
    response = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
    response.content_length = max(0, chunk.size - request.offset)
    await response.prepare(http)
    try:
        while chunk.data:
            await response.write(chunk.data)
            request = replace(request, offset=request.offset + len(chunk.data))
            chunk = await service.call(operation, request)
    except (ApiError, ConnectionError):
        # The status has been sent. A closed connection shows the client that the file is short.
        response.force_close()
    return response


async def _send_events(http: web.Request, items: AsyncIterator[object]) -> web.StreamResponse:
    """Send each item as a server-sent event that is named after the item's class."""
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}
    response = web.StreamResponse(headers=headers)
    await response.prepare(http)
    keeping_alive = asyncio.create_task(_keep_alive(response))
    try:
        # Once the status is sent, a cancellation can only mean that the stream ends here.
        with suppress(ConnectionError, asyncio.CancelledError):
            await response.write(COMMENT)  # The comment tells the client that it is subscribed.
            try:
                async for item in items:
                    await response.write(_event(type(item).__name__, item))
            except PoolError as error:
                await response.write(_event("Error", as_api_error(error).body))
    finally:
        keeping_alive.cancel()
    return response


async def _keep_alive(response: web.StreamResponse) -> None:
    with suppress(ConnectionError):
        while True:
            await asyncio.sleep(KEEP_ALIVE_S)
            await response.write(COMMENT)


def _event(name: str, data: object) -> bytes:
    return f"event: {name}\ndata: {to_json(data)}\n\n".encode()
