"""Codex's app-server protocol: JSON-RPC, a message to a line."""

import glob
import os
from collections.abc import Iterator

from bridge.tail import Row
from bridge.turns import Outcome, TurnFailure
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    ApprovalAsked,
    ApprovalWithdrawn,
    Bookmark,
    Prompt,
    RunCli,
    Streamed,
)
from worker_pool._worker.drivers.base import (
    ConversationOpened,
    Driver,
    DriverEvent,
    StartRefused,
    TurnCompleted,
    TurnStarted,
    approval,
)

APPROVALS = {
    "item/commandExecution/requestApproval": "commandExecution",
    "item/fileChange/requestApproval": "fileChange",
}
TOOLS = ("commandExecution", "dynamicToolCall", "fileChange", "mcpToolCall", "webSearch")
METHOD_NOT_FOUND = -32601


def native_binary(program: str) -> str:
    """The binary that npm's `codex` only launches: a Node process less for each session."""
    wrapper = os.path.realpath(program)
    if not wrapper.endswith("/@openai/codex/bin/codex.js"):
        return program
    package = glob.escape(os.path.dirname(os.path.dirname(wrapper)))
    for home in (f"{package}/node_modules/@openai/codex-*", f"{package}-*", package):
        found = glob.glob(f"{home}/vendor/*/bin/codex")
        if len(found) == 1:  # With builds for several systems, the wrapper must choose.
            return found[0]
    return program


class CodexDriver(Driver):
    format = "codex"

    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        super().__init__(job, resume)
        self._calls = 0
        self._thread_id = ""
        self._turn_id: str | None = None
        self._key: str | None = None
        self._asked_ids: dict[str, object] = {}
        self._changes: dict[str, list[Row]] = {}
        """Of the patches under way, by item: a request to approve one doesn't say what it does."""

    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        self._call("initialize", clientInfo={"name": "agent-worker-pool", "version": "1"})
        return [native_binary(command[0]), *command[1:], *self.job.args, "app-server"], self.job.env

    def prompt(self, prompt: Prompt) -> None:
        key, text = prompt.key, prompt.text
        self._key = key
        content = [{"type": "text", "text": text}]
        self._call("turn/start", threadId=self._thread_id, input=content, clientUserMessageId=key)

    def interrupt(self) -> None:
        self._call("turn/interrupt", threadId=self._thread_id, turnId=self._turn_id)

    def answer(self, answer: ApprovalAnswer) -> None:
        approval_id, allow = answer.id, answer.allow
        result = {"decision": "accept" if allow else "decline"}
        self.outgoing.append({"id": self._asked_ids.pop(approval_id), "result": result})

    def parse(self, event: Row) -> Iterator[DriverEvent]:
        method, params = event.get("method"), event.get("params") or {}
        if method is None:
            yield from self._response(str(event["id"]).partition("#")[0], event)
        elif method in APPROVALS:
            self._asked_ids[str(event["id"])] = event["id"]
            yield self._approval(str(event["id"]), APPROVALS[method], params)
        elif "id" in event:
            error = {"code": METHOD_NOT_FOUND, "message": "Not supported."}
            self.outgoing.append({"id": event["id"], "error": error})
        elif params.get("threadId") == self._thread_id:  # A subagent has a thread of its own.
            yield from self._notification(method, params)

    def _approval(self, id: str, tool: str, params: Row) -> ApprovalAsked:
        if changes := self._changes.get(params.get("itemId", "")):
            paths = ", ".join(change["path"] for change in changes)
            return approval(id, tool, params | {"changes": changes}, subject=paths)
        return approval(id, tool, params, subject=params.get("command"))

    def _response(self, method: str, response: Row) -> Iterator[DriverEvent]:
        match method, response:
            case "turn/start", {"error": {"message": message}}:
                yield TurnCompleted(
                    self._take_key(), Outcome.FAILED, failure=TurnFailure("api", message)
                )
            case "initialize" | "thread/start", {"error": {"message": message}}:
                yield StartRefused(message)
            case "thread/resume", {"error": {"message": message}}:
                # A thread that another process has open is not lost.
                yield StartRefused(message, lost="writer" not in message)
            case "initialize", _:
                self.outgoing.append({"method": "initialized"})
                self._open_thread()
            case "thread/start" | "thread/resume", {"result": {"thread": thread}}:
                self._thread_id = thread["id"]
                yield ConversationOpened(thread["id"], glob.escape(thread["path"]))

    def _open_thread(self) -> None:
        if self.resume:
            self._call("thread/resume", threadId=self.resume.conversation, excludeTurns=True)
        else:
            # It runs in the session's folder already. Told a `cwd`, it may write that into the
            # user's config.toml as a trusted project.
            self._call("thread/start")

    def _notification(self, method: str, params: Row) -> Iterator[DriverEvent]:
        match method, params:
            case "turn/started", _:
                self._turn_id = params["turn"]["id"]
                yield TurnStarted()
            case "item/started", {"item": {"type": "agentMessage"}}:
                yield Streamed("reset")
            case "item/started", {"item": {"type": kind}} if kind in TOOLS:
                if kind == "fileChange":
                    self._changes[params["item"]["id"]] = params["item"]["changes"]
                yield Streamed("tool", params["item"].get("tool") or kind)
            case "item/completed", {"item": {"type": "fileChange", "id": item_id}}:
                self._changes.pop(item_id, None)
            case "item/agentMessage/delta", {"delta": str(text)}:
                yield Streamed("text", text)
            case "serverRequest/resolved", _:
                yield ApprovalWithdrawn(str(params["requestId"]))
            case "turn/completed", _:
                yield self._finished(params["turn"])

    def _finished(self, turn: Row) -> TurnCompleted:
        key = self._take_key()
        if turn["status"] == "interrupted":
            return TurnCompleted(key, Outcome.INTERRUPTED)
        if turn.get("error"):
            return TurnCompleted(
                key, Outcome.FAILED, failure=TurnFailure("api", turn["error"]["message"])
            )
        messages = [item for item in turn.get("items", []) if item["type"] == "agentMessage"]
        return TurnCompleted(key, Outcome.REPLIED, messages[-1]["text"] if messages else "")

    def _take_key(self) -> str | None:
        key, self._key = self._key, None
        return key

    def _call(self, method: str, **params: object) -> None:
        """The id names the method, so that a response needs no table to be understood."""
        self._calls += 1
        self.outgoing.append({"id": f"{method}#{self._calls}", "method": method, "params": params})
