"""Speaks MCP, with no I/O. Each call becomes a request to the host, which outlives that host.

The host may answer that a call needs approval. It is then asked about as any tool of the CLI is,
and made again if it is allowed.
"""

import json
import time
from collections.abc import Callable
from functools import partial

from bridge.tail import Row
from worker_pool._ipc.protocol import ApprovalAnswer, ApprovalAsked
from worker_pool._records import replace
from worker_pool._worker.drivers.base import CLIENT_INFO, Driver
from worker_pool._worker.drivers.decisions import approval
from worker_pool._worker.drivers.rpc import INVALID_PARAMS, METHOD_NOT_FOUND
from worker_pool._worker.headless.approvals import OpenApprovals

VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
ALWAYS_SHOWN = {"_meta": {"anthropic/alwaysLoad": True}}
"""Without this, Claude Code hides a tool until the model searches for it."""
OUTCOME_UNKNOWN = (
    "The call was cut off, and its outcome is unknown. It may have taken effect, "
    "so check before you make it again."
)

Respond = Callable[[Row], None]


class ToolServer:
    def __init__(self, driver: Driver, requests: OpenApprovals) -> None:
        self._driver, self._requests = driver, requests

    def take(self, client: str, message: Row, respond: Respond) -> None:
        """Take one message of a client. A request gets one response, now or later, unless the
        client cancels it."""

        def reply(**fields: object) -> None:
            respond({"jsonrpc": "2.0", "id": message["id"], **fields})

        tools = self._driver.job.tools
        match message:
            case {"method": "notifications/cancelled", "params": {"requestId": id}}:
                self._requests.withdraw(f"{client} {id!r}")
            case {"id": _, "method": "initialize", "params": {"protocolVersion": wanted}}:
                version = wanted if wanted in VERSIONS else VERSIONS[-1]
                about = {"capabilities": {"tools": {}}, "serverInfo": CLIENT_INFO}
                reply(result={"protocolVersion": version, **about})
            case {"id": _, "method": "ping"}:
                reply(result={})
            case {"id": _, "method": "tools/list"}:
                self._driver.has_listed_tools = True
                reply(result={"tools": [json.loads(one) | ALWAYS_SHOWN for one in tools.values()]})
            case {"id": id, "method": "tools/call", "params": {"name": str(name)}} if name in tools:
                arguments = message["params"].get("arguments") or {}
                asked = approval(f"{client} {id!r}", name, arguments, subject=None)
                asked = replace(asked, expires_at=time.time() + self._driver.waits_for_tool_s)
                self._call(asked, lambda result: reply(result=result), is_approved=False)
            case {"id": _, "method": "tools/call"}:
                reply(error={"code": INVALID_PARAMS, "message": "There is no such tool."})
            case {"id": _, "method": _}:
                reply(error={"code": METHOD_NOT_FOUND, "message": "Method not found"})

    def forget(self, client: str) -> None:
        """Withdraw the calls of a client that has gone."""
        self._requests.withdraw_if(lambda id: id.startswith(f"{client} "))

    def _call(self, asked: ApprovalAsked, finish: Respond, *, is_approved: bool) -> None:
        call = replace(asked, is_call=True, is_approved=is_approved)
        self._requests.add(call, partial(self._on_result, asked, finish))

    def _on_result(self, asked: ApprovalAsked, finish: Respond, answer: ApprovalAnswer) -> None:
        if answer.needs_approval:
            self._requests.add(asked, partial(self._on_decision, asked, finish))
        elif answer.content:
            finish({"content": [answer.content]})
        else:
            finish(_error(answer.reason or OUTCOME_UNKNOWN))

    def _on_decision(self, asked: ApprovalAsked, finish: Respond, answer: ApprovalAnswer) -> None:
        if answer.allow:
            self._call(asked, finish, is_approved=True)
        else:
            finish(_error(f"This was not approved. {answer.reason or ''}".strip()))


def _error(text: str) -> Row:
    return {"content": [{"type": "text", "text": text}], "isError": True}
