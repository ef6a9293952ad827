"""Claude Code's stream-json protocol, which the demo agent speaks too."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress

from bridge.formats.claude import read_usage
from bridge.tail import Row
from bridge.turns import Outcome, TokenUsage, TurnFailure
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
    BackgroundTasks,
    ConversationOpened,
    Driver,
    DriverEvent,
    StartRefused,
    TurnCompleted,
    TurnStarted,
    approval,
)

HEADLESS = [
    *("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
    *("--include-partial-messages", "--permission-prompt-tool", "stdio"),
]
# Inherited from a Claude Code above the host, these are reported to turn the transcript off.
NESTING_VARIABLES = (
    "CLAUDECODE",
    "CLAUDE_CODE_CHILD_SESSION",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_EXECPATH",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_PID",
)
READY_PROBE = "ready"


def config_dir(env: dict[str, str]) -> str:
    home = env.get("HOME") or os.path.expanduser("~")
    return os.path.abspath(env.get("CLAUDE_CONFIG_DIR") or os.path.join(home, ".claude"))


def transcript_pattern(config: str, conversation: str) -> str:
    """The folder between is a lossy encoding of the real cwd, so it is globbed."""
    return f"{glob.escape(config)}/projects/*/{glob.escape(conversation)}.jsonl"


def _usage(result: Row) -> TokenUsage | None:
    """None if it is in an unknown shape, which must not keep the turn from ending."""
    with suppress(AttributeError, TypeError):
        # `total_cost_usd` counts every turn so far.
        models = result.get("model_usage_since_last_result")
        cost = None if models is None else sum(m.get("costUSD") or 0 for m in models.values())
        return read_usage(result.get("usage") or {}, cost)
    return None


class ClaudeDriver(Driver):
    format = "claude"

    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        super().__init__(job, resume)
        self._conversation = resume.conversation if resume else job.fresh_id
        self._env = {name: job.env[name] for name in job.env if name not in NESTING_VARIABLES}
        self._opened = False
        self._key: str | None = None
        self._asked_inputs: dict[str, Row] = {}
        self._continues_text = False
        self._limit_resets_at: float | None = None

    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        self._request(READY_PROBE, "initialize")
        conversation = ["--resume" if self.resume else "--session-id", self._conversation]
        # An eager flush puts the prompt on disk at once, so that it survives a kill.
        env = {"CLAUDE_CODE_EAGER_FLUSH": "1"} | self._env
        return [*command, *self.job.args, *HEADLESS, *conversation], env

    def prompt(self, prompt: Prompt) -> None:
        key, text = prompt.key, prompt.text
        self._key = key
        # Without `client_composed`, `/x` is a command and `@path` inlines any file.
        row = {"type": "user", "uuid": key, "client_composed": True}
        self.outgoing.append(row | {"message": {"role": "user", "content": text}})

    def interrupt(self) -> None:
        self._request(os.urandom(16).hex(), "interrupt")

    def answer(self, answer: ApprovalAnswer) -> None:
        approval_id, allow = answer.id, answer.allow
        verdict: Row = {"behavior": "deny", "message": "This was not approved."}
        arguments = self._asked_inputs.pop(approval_id, {})
        if allow:
            verdict = {"behavior": "allow", "updatedInput": arguments}
        self._respond(approval_id, subtype="success", response=verdict)

    def parse(self, event: Row) -> Iterator[DriverEvent]:
        match event:
            case {"type": "stream_event"} if not event.get("parent_tool_use_id"):
                yield from self._stream(event["event"])
            case {"type": "system", "subtype": "init"}:
                self._continues_text = False
                yield TurnStarted()
            case {"type": "system", "subtype": "background_tasks_changed"}:
                yield BackgroundTasks(len(event["tasks"]))
            case {"type": "result", "is_error": True} if not self._opened:
                message = " ".join(event.get("errors") or [event.get("result") or ""])
                yield StartRefused(message, lost="No conversation found" in message)
            case {"type": "result"}:
                yield self._finished(event)
            case {"type": "rate_limit_event", "rate_limit_info": limit}:
                rejected = limit.get("status") == "rejected"
                self._limit_resets_at = limit.get("resetsAt") if rejected else None
            case {"type": "control_response"} if event["response"]["request_id"] == READY_PROBE:
                self._opened = True
                pattern = transcript_pattern(config_dir(self._env), self._conversation)
                yield ConversationOpened(self._conversation, pattern)
            case {"type": "control_request", "request": {"subtype": "can_use_tool"} as request}:
                yield self._approval(event["request_id"], request["tool_name"], request["input"])
            case {"type": "control_request"}:
                self._respond(event["request_id"], subtype="error", error="Not supported.")
            case {"type": "control_cancel_request"}:
                self._asked_inputs.pop(event["request_id"], None)
                yield ApprovalWithdrawn(event["request_id"])

    def _approval(self, id: str, tool: str, arguments: Row) -> ApprovalAsked:
        self._asked_inputs[id] = arguments
        subject = arguments.get("command") or arguments.get("file_path")
        return approval(id, tool, arguments, subject=subject)

    def _stream(self, event: Row) -> Iterator[DriverEvent]:
        match event:
            case {"type": "message_start"} if not self._continues_text:
                yield Streamed("reset")
            case {"type": "message_delta"}:
                self._continues_text = event["delta"].get("stop_reason") == "max_tokens"
            case {"delta": {"type": "text_delta", "text": str(text)}}:
                yield Streamed("text", text)
            case {"content_block": {"type": "tool_use", "name": str(name)}}:
                yield Streamed("tool", name)

    def _finished(self, result: Row) -> TurnCompleted:
        key = self._key if self._key in (result.get("user_message_uuids") or ()) else None
        usage = _usage(result)
        text = result.get("result") or ""
        if not result.get("is_error"):
            return TurnCompleted(key, Outcome.REPLIED, text, usage=usage)
        if (result.get("terminal_reason") or "").startswith("aborted"):
            return TurnCompleted(key, Outcome.INTERRUPTED, usage=usage)
        message = text or " ".join(result.get("errors") or [result.get("subtype", "")])
        failure = TurnFailure.from_status(result.get("api_error_status"), message)
        if failure.code == "rate_limit" and self._limit_resets_at:
            failure = TurnFailure("usage_limit", message, self._limit_resets_at)
        return TurnCompleted(key, failure.outcome, failure=failure, usage=usage)

    def _request(self, id: str, subtype: str) -> None:
        request = {"subtype": subtype}
        self.outgoing.append({"type": "control_request", "request_id": id, "request": request})

    def _respond(self, id: str, **fields: object) -> None:
        self.outgoing.append({"type": "control_response", "response": {"request_id": id} | fields})


class DemoDriver(ClaudeDriver):
    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        super().__init__(job, resume)
        self._env["CLAUDE_CONFIG_DIR"] = job.data_dir
