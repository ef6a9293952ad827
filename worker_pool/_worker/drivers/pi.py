"""pi's RPC mode."""

import glob
import os
from collections.abc import Iterator

from bridge.formats.pi import read_answer, read_failure
from bridge.tail import Row
from bridge.turns import Outcome, TurnFailure
from worker_pool._ipc.protocol import Bookmark, Prompt, RunCli, Streamed
from worker_pool._worker.drivers.base import (
    ConversationOpened,
    Driver,
    DriverEvent,
    StartRefused,
    TurnCompleted,
    TurnStarted,
)

DIALOGS = ("confirm", "editor", "input", "select")


class PiDriver(Driver):
    """pi has no event for a turn's end.

    `agent_end` comes after each attempt, and a retry or a compaction may start just after it. pi
    answers commands in order, so a turn is over when a `get_state` sent after its last attempt is
    answered with neither of them having started.
    """

    format = "pi"

    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        super().__init__(job, resume)
        self._conversation = resume.conversation if resume else job.fresh_id
        self._path = os.path.join(job.data_dir, f"{self._conversation}.jsonl")
        self._key: str | None = None
        self._last_message: Row | None = None
        self._answers_in_a_row = 0
        self._aborted = False
        self._goes_on = False

    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        os.makedirs(self.job.data_dir, exist_ok=True)
        if self.resume and self.resume.path:
            _end_last_line(self._path)
        self.outgoing.append({"type": "get_state", "id": "ready"})
        return [*command, *self.job.args, "--mode", "rpc", "--session", self._path], self.job.env

    def prompt(self, prompt: Prompt) -> None:
        key, text = prompt.key, prompt.text
        self._key, self._aborted = key, False
        # A slash at the very start would run an extension's command, a skill or a template.
        message = f" {text}" if text.startswith("/") else text
        self.outgoing.append({"type": "prompt", "message": message})

    def interrupt(self) -> None:
        self._aborted = True
        self.outgoing.append({"type": "abort"})

    def parse(self, event: Row) -> Iterator[DriverEvent]:
        match event:
            case {"assistantMessageEvent": {"type": "text_delta", "delta": str(text)}}:
                yield Streamed("text", text)
            case {"type": "message_start", "message": {"role": "assistant"}}:
                yield Streamed("reset")
            case {"type": "message_end", "message": {"role": "assistant"}}:
                self._last_message = event["message"]
                self._answers_in_a_row += 1
            case {"type": "message_end"}:
                self._answers_in_a_row = 0
            case {"type": "tool_execution_start", "toolName": str(name)}:
                yield Streamed("tool", name)
            case {"type": "agent_start"}:
                self._goes_on = True
                yield TurnStarted()
            case {"type": "auto_retry_start" | "compaction_start"}:
                self._goes_on = True
            case {"type": "compaction_end", "willRetry": True} if self._can_retry():
                pass
            case {"type": "agent_end" | "compaction_end"} | {
                "type": "auto_retry_end",
                "success": False,
            }:
                self._goes_on = False
                self.outgoing.append({"type": "get_state", "id": "over"})
            case {"type": "extension_ui_request", "method": method} if method in DIALOGS:
                refusal = {"type": "extension_ui_response", "id": event["id"], "cancelled": True}
                self.outgoing.append(refusal)
            case {"type": "response"}:
                yield from self._response(event)

    def _can_retry(self) -> bool:
        """After an overflow pi always says that it will retry, and then says no more if it can't.

        It can only if dropping one failed answer leaves a message that is not the assistant's.
        """
        failed = self._last_message is not None and self._last_message["stopReason"] == "error"
        return failed and self._answers_in_a_row == 1

    def _response(self, response: Row) -> Iterator[DriverEvent]:
        match response:
            case {"id": "ready", "data": state} if self.resume and not state["messageCount"]:
                yield StartRefused("pi found no conversation in its session file", lost=True)
            case {"id": "ready"}:
                yield ConversationOpened(self._conversation, glob.escape(self._path))
            case {"id": "over"} if self._last_message and not self._goes_on:
                message, self._last_message = self._last_message, None
                yield self._finished(message)
            case {"command": "prompt", "success": False, "error": error}:
                code = "auth" if "API key" in error or "Authentication" in error else "api"
                yield TurnCompleted(
                    self._take_key(), Outcome.FAILED, failure=TurnFailure(code, error)
                )

    def _finished(self, message: Row) -> TurnCompleted:
        key = self._take_key()
        if message["stopReason"] in ("stop", "length"):
            return TurnCompleted(key, Outcome.REPLIED, read_answer(message))
        if message["stopReason"] == "error" and not self._aborted:
            failure = read_failure(message.get("errorMessage", ""))
            return TurnCompleted(key, failure.outcome, failure=failure)
        return TurnCompleted(key, Outcome.INTERRUPTED)

    def _take_key(self) -> str | None:
        key, self._key = self._key, None
        return key


def _end_last_line(path: str) -> None:
    """pi appends to a torn last line, and loses all history at the resume after that."""
    with open(path, "r+b") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
        if file.read(1) not in (b"", b"\n"):
            file.write(b"\n")
