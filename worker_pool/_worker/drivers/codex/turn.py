"""Follows one turn of Codex through its events, and decides how it ended. This does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bridge.formats.base import ANSWER_PHASES
from bridge.formats.codex import http_status, is_cut_off, is_token_limit, read_failure
from bridge.tail import Row
from bridge.turns import ANNOUNCED_IDS, ANSWER_SEPARATOR, Outcome, RowIds, TurnFailure
from worker_pool._ipc.protocol import Streamed
from worker_pool._worker.drivers.base import EndEvent, retry_cause, retrying
from worker_pool._worker.drivers.codex import steps
from worker_pool._worker.drivers.steps import plan_changed

REMOTE_TOOLS = ("imageGeneration", "webSearch")
"""These run inside the model's response, which a steer would cut off."""


@dataclass
class CodexTurn:
    id: str = ""
    answers: dict[str, str] = field(default_factory=dict)
    """The messages that the model marked as answers, by their ids."""
    last_message: dict[str, str] = field(default_factory=dict)
    unconfirmed_ids: list[str] = field(default_factory=list)
    """The messages of the response that is still streaming, which a retry makes a false start."""
    message_ids: RowIds = field(default_factory=lambda: RowIds(ANNOUNCED_IDS))
    is_retrying: bool = False
    """True from a retry's notice until the model begins again. A false start may be on disk."""
    prompt_keys: list[str] = field(default_factory=list)
    """The keys of the prompts that Codex has added to the conversation."""
    steer_keys: list[str] = field(default_factory=list)
    lost_text: bool = False
    """Older versions retry a response that stopped at the token limit, as if it had broken off."""
    blocked_by_hook: str | None = None
    tools: set[str] = field(default_factory=set)
    """The item ids of the tool calls that the model is waiting for."""
    processes: set[str] = field(default_factory=set)
    """The item ids of the commands that are running."""

    def read(self, method: str, params: Row) -> Iterator[Streamed]:
        self.is_retrying &= method != "item/started"
        match method, params:
            case "item/agentMessage/delta", {"delta": str(text)}:
                yield Streamed("text", text)
            case "item/started" | "item/completed", {"item": {"delivery": "async"}}:
                pass  # The driver passes this message on at once, and it is no part of the answer.
            case "item/started", {"item": {"type": "agentMessage"}}:
                # A command that runs on while the model speaks is no safe moment for a steer.
                self.tools.clear()
                yield Streamed("reset")
            case "item/started", {"item": {"type": kind, "id": id} as item} if kind in steps.KINDS:
                if kind not in REMOTE_TOOLS:
                    self.unconfirmed_ids.clear()
                    self.tools.add(id)
                if item.get("processId"):
                    self.processes.add(id)
                yield steps.began(item)
            case "item/completed", {"item": item}:
                self._complete_item(item)
                if item["type"] in steps.KINDS:
                    yield steps.ended(item)
            case "turn/plan/updated", {"plan": list(plan)}:
                yield plan_changed(plan, "step")
            case "hook/started", _:
                self.unconfirmed_ids.clear()
            case "hook/completed", {"run": {"status": "blocked" | "stopped"} as run}:
                feedback = " ".join(entry["text"] for entry in run.get("entries") or [])
                self.blocked_by_hook = f"a {run['eventName']} hook stopped it: {feedback}"
            case "error", {"willRetry": True, "error": error}:
                self.is_retrying = True
                for id in self.unconfirmed_ids:
                    self.answers.pop(id, None)
                status = http_status(error.get("codexErrorInfo"))
                details = error.get("additionalDetails") or error["message"]
                self.lost_text |= is_token_limit(details)
                yield retrying(retry_cause(f"HTTP {status}" if status else details))

    def ending(self, summary: Row) -> EndEvent:
        """Return the turn's end, with no key, from the summary in its `turn/completed` event."""
        outcome: Outcome | None
        answers, failure, truncated = self.answers, None, self.lost_text
        match summary:
            case {"status": "interrupted"}:
                outcome = Outcome.INTERRUPTED
            case {"error": {"message": str(message)}} if is_token_limit(message):
                outcome, answers, truncated = Outcome.REPLIED, answers or self.last_message, True
            case {"error": {"message": str(message)} as error}:
                failure = read_failure(message, error.get("codexErrorInfo"))
                outcome, answers = failure.outcome, {} if is_cut_off(message) else answers
            case {"status": "completed"} if self.blocked_by_hook and not self.prompt_keys:
                failure = TurnFailure("rejected", self.blocked_by_hook)
                outcome = failure.outcome
            case {"status": "completed"}:
                outcome, answers = Outcome.REPLIED, answers or self.last_message
            case _:
                outcome, answers = None, {}
        text, row_ids = ANSWER_SEPARATOR.join(answers.values()), [summary["id"], *self.message_ids]
        return EndEvent(
            None,
            outcome,
            text,
            failure,
            truncated=truncated,
            row_ids=row_ids,
            answer_ids=list(answers),
        )

    def _complete_item(self, item: Row) -> None:
        self.tools.discard(item["id"])
        self.processes.discard(item["id"])
        if item["type"] == "userMessage" and (key := item.get("clientId")):
            self.prompt_keys.append(key)
            self.unconfirmed_ids.clear()
        elif item["type"] == "agentMessage" and item["text"].strip():
            self.message_ids.add(item["id"], len(self.answers))
            self.unconfirmed_ids.append(item["id"])
            self.last_message = {item["id"]: item["text"]}
            if item.get("phase") in ANSWER_PHASES:
                self.answers |= self.last_message
