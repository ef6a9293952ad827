"""The host's tools that one session's CLI was offered, and the running of one call."""

import base64
import json
from collections.abc import Awaitable, Callable
from typing import Any

from worker_pool import _traces
from worker_pool._agents import Start
from worker_pool._delivery import pictures
from worker_pool._errors import InvalidRequest, StartFailed
from worker_pool._host.context import PoolContext
from worker_pool._host.processes import jobs
from worker_pool._ipc.protocol import ApprovalAsked
from worker_pool._store.sessions import SessionRow
from worker_pool._tools import (
    MAX_RESULT_CHARS,
    Tool,
    ToolContext,
    ToolError,
    as_tool_errors,
    by_name,
    check_offered,
)


class SessionTools:
    def __init__(self, context: PoolContext) -> None:
        self._context = context
        self._tools: dict[str, Tool] | None = None
        """None until this host starts a CLI. It may have attached to an earlier host's."""

    async def offer(self, start: Start) -> dict[str, str]:
        """Choose the tools for a start, and return each one's description for MCP, as JSON."""
        self._tools = await self._choose(start)
        return {name: json.dumps(_described(tool)) for name, tool in self._tools.items()}

    async def answer(
        self,
        row: SessionRow,
        call: ApprovalAsked,
        caller: ToolContext,
        record_begun: Callable[[], Awaitable[None]],
        traceparent: str | None,
    ) -> str:
        """Run the call if it may run, and return the answer in its stored form.

        `record_begun` is the last step before the function, and may raise `ToolError`.
        """
        try:
            with as_tool_errors(call.tool, row.id):
                if self._tools is None:
                    start = jobs.start_of(self._context, row, row.generation, None)
                    self._tools = await self._choose(start)
                tool = check_offered(self._tools, call.tool)
                arguments = await tool._check(call.input_json)
                if tool.needs_approval and not call.is_approved:
                    return json.dumps({"allow": False, "needs_approval": True})
                await tool._wait_until_ready()
                await record_begun()
                with _traces.host_tool(traceparent, tool.name, caller.call_id):
                    content = await self._content(await tool._call(arguments, caller))
        except ToolError as error:
            reason = _well_formed(str(error)[:MAX_RESULT_CHARS]) or "The tool failed."
            return json.dumps({"allow": False, "reason": reason})
        return json.dumps({"allow": True, "content": content})

    async def _choose(self, start: Start) -> dict[str, Tool]:
        tools, timeout_s = self._context.tools, self._context.limits.start_timeout_s
        try:
            return by_name(await jobs.resolve("tools", tools, start, timeout_s))
        except InvalidRequest as error:
            raise StartFailed(str(error)) from None

    async def _content(self, result: str | bytes) -> dict[str, str]:
        if isinstance(result, str):
            return {"type": "text", "text": _well_formed(result)}
        try:
            media_type, data = await self._context.picture_thread.run(pictures.fit, result)
        except Exception:  # A damaged file can make a decoder raise almost anything.
            raise ToolError("The tool ran, but its bytes are no image that can be shown.") from None
        return {"type": "image", "mimeType": media_type, "data": base64.b64encode(data).decode()}


def _described(tool: Tool) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}


def _well_formed(text: str) -> str:
    """Some CLIs drop a message with a lone surrogate, and would wait for the result for ever."""
    return text.encode(errors="replace").decode()
