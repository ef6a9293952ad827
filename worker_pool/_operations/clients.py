"""The operations by which clients act as the pool's sink, approver and tools."""

import asyncio
from pathlib import Path

from worker_pool import Allow, Deny, InvalidRequest
from worker_pool._operations import requests, responses
from worker_pool._operations.errors import ApiError, invalid_field
from worker_pool._operations.outbox import Outbox
from worker_pool._operations.responses import Done
from worker_pool._operations.table import Backend, fields_of, operation
from worker_pool._operations.tools import ToolQueue

FILE_CHUNK_BYTES = 512 * 1024


@operation("POST /api/outbox/take", effect="change", creates=False, retires=False, retry="safe")
async def take(backend: Backend, request: requests.Take) -> responses.ItemList:
    """Lease up to `limit` items from the outbox, waiting up to `wait_s` for the first."""
    return responses.ItemList(await _outbox(backend).take(**fields_of(request)))


@operation("POST /api/outbox/ack", effect="change", creates=False, retires=False, retry="safe")
async def ack(backend: Backend, request: requests.Ack) -> Done:
    """Report what became of an item. A receipt that is used up or unknown is ignored."""
    _outbox(backend).ack(**fields_of(request))
    return Done()


@operation(
    "POST /api/outbox/configure", effect="change", creates=False, retires=False, retry="safe"
)
async def configure_outbox(backend: Backend, request: requests.ConfigureOutbox) -> Done:
    """Set how texts are split for the chat platform, until the pool's process ends."""
    _outbox(backend).configure(**fields_of(request))
    return Done()


@operation(
    "GET /api/outbox/files/{receipt}", effect="finish", creates=False, retires=False, retry="safe"
)
async def read_file(backend: Backend, request: requests.ReadFile) -> responses.FileChunk:
    """Download the file of a `send_file` item, while its lease lasts."""
    if file := _outbox(backend).file(request.receipt):
        data = await asyncio.to_thread(_read_chunk, Path(file.path), request.offset)
        return responses.FileChunk(data, file.size)
    raise ApiError("not_found", "no file is leased under this receipt")


@operation("GET /api/approvals", effect="read", creates=False, retires=False, retry="safe")
async def list_approvals(
    backend: Backend, request: requests.ListApprovals
) -> responses.ApprovalList:
    """List the requests that wait for an answer, waiting up to `wait_s` if there are none."""
    if backend.approvals is None:
        raise ApiError("not_found", "this pool serves no approvals: start `serve` with --approvals")
    waiting = await backend.approvals.waiting(backend.pool, request.wait_s, request.after)
    return responses.ApprovalList(waiting)


@operation("POST /api/approvals/{id}", effect="change", creates=False, retires=False, retry="safe")
async def answer_approval(backend: Backend, request: requests.AnswerApproval) -> Done:
    """Allow or deny a request, or answer its questions."""
    answer: bool | Allow | Deny
    if request.allow:
        answer = Allow(answers=request.answers, remember=request.remember)
    elif request.remember:
        raise invalid_field("remember", "needs allow to be true: a denial is never remembered")
    else:
        answer = Deny(request.reason) if request.reason else False
    try:
        was_open = await backend.pool.answer(request.id, answer)
    except InvalidRequest as error:
        raise ApiError("invalid_request", str(error), field="answers") from None
    if not was_open:
        raise ApiError("approval_not_found", "this request is no longer open")
    return Done()


@operation("POST /api/tools", effect="change", creates=False, retires=False, retry="safe")
async def declare_tools(backend: Backend, request: requests.DeclareTools) -> Done:
    """Replace the tools that each session gets at its next start."""
    await _tools(backend).declare(None if request.per_start else request.tools)
    return Done()


@operation("POST /api/tool-calls/take", effect="finish", creates=False, retires=False, retry="safe")
async def take_tool_calls(backend: Backend, request: requests.TakeToolCalls) -> responses.ToolCalls:
    """Take up to `limit` calls, which no other client gets, waiting up to `wait_s` for one."""
    return await _tools(backend).take(request)


@operation(
    "POST /api/tool-calls/{id}/answer", effect="finish", creates=False, retires=False, retry="safe"
)
async def answer_tool_call(backend: Backend, request: requests.AnswerToolCall) -> Done:
    """Give a call its `result`, an `image`, or an `error` for the model to read."""
    if not _tools(backend).answer(request):
        raise ApiError("tool_call_not_found", "this call is no longer open")
    return Done()


def _tools(backend: Backend) -> ToolQueue:
    if backend.tools is None:
        raise ApiError("not_found", "this pool serves no tools: start `serve` with --tools")
    return backend.tools


def _outbox(backend: Backend) -> Outbox:
    if backend.outbox is None:
        raise ApiError("not_found", "this pool serves no outbox: start `serve` with --outbox")
    return backend.outbox


def _read_chunk(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(FILE_CHUNK_BYTES)
