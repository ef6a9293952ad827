"""Drives `codex app-server`, which speaks JSON-RPC with one message to a line."""

import glob
import json
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bridge.formats.codex import http_status, is_cut_off, read_failure
from bridge.tail import Row
from bridge.turns import Outcome, TurnFailure
from worker_pool._agents import Codex
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    ApprovalWithdrawn,
    Bookmark,
    Log,
    Prompt,
    RunCli,
    Streamed,
)
from worker_pool._worker.drivers import codex_settings
from worker_pool._worker.drivers.base import (
    BackgroundTasks,
    ConversationOpened,
    Driver,
    DriverEvent,
    StartRefused,
    SteerDropped,
    TurnCompleted,
    TurnStarted,
    images,
)
from worker_pool._worker.drivers.codex_approvals import CodexApproval, read_request

TOOLS = (
    *("collabAgentToolCall", "commandExecution", "dynamicToolCall", "fileChange"),
    *("imageGeneration", "imageView", "mcpToolCall", "sleep", "webSearch"),
)
REMOTE_TOOLS = ("imageGeneration", "webSearch")
"""These run inside the model's response, which a steer would cut off."""
NO_SUCH_THREAD = re.compile(
    r"^no rollout found|^invalid (session|thread) id"
    r"|rollout at .* (is empty|does not start with session metadata)$"
)
SKILL_MENTION = re.compile(r"\$([A-Za-z0-9_:-]+)")
LINKED_MENTION = re.compile(r"\[(?=[$@][A-Za-z0-9_:-]+\]\s*\()")
WORD_JOINER = "\u2060"
METHOD_NOT_FOUND = -32601


def native_binary(program: str) -> str:
    """Return the binary that npm's `codex` launches, which saves a Node process per session."""
    wrapper = os.path.realpath(program)
    if not wrapper.endswith("/@openai/codex/bin/codex.js"):
        return program
    package = glob.escape(os.path.dirname(os.path.dirname(wrapper)))
    for home in (f"{package}/node_modules/@openai/codex-*", f"{package}-*", package):
        found = glob.glob(f"{home}/vendor/*/bin/codex")
        if len(found) == 1:  # With builds for several systems, the wrapper must choose.
            return found[0]
    return program


def user_input(prompt: Prompt) -> list[Row]:
    """Return the prompt as input items, in which Codex finds no skill to insert.

    Codex ignores `$name` in the text if an item already names that skill, so each name gets an item
    that points to no skill. Only the link form, `[$name](path)`, needs a change to the text.
    """
    names = dict.fromkeys(SKILL_MENTION.findall(prompt.text))
    return [
        {"type": "text", "text": LINKED_MENTION.sub(f"[{WORD_JOINER}", prompt.text)},
        *({"type": "localImage", "path": image.path} for image in images(prompt)),
        *({"type": "skill", "name": name, "path": os.devnull} for name in names),
    ]


@dataclass
class CodexTurn:
    """What the driver has seen of the running turn."""

    id: str = ""
    answer: str = ""
    """The last message that the model marked as final."""
    last_text: str = ""
    prompt_keys: list[str] = field(default_factory=list)
    """The keys of the prompts that Codex has added to the conversation."""
    steer_keys: list[str] = field(default_factory=list)
    blocked_by_hook: str | None = None
    processes: set[str] = field(default_factory=set)
    """The item ids of the commands that are running."""


class CodexDriver(Driver):
    """A start is a chain of calls, each sent when the one before it is answered.

    A new thread needs `initialize` and `thread/start`. A resume needs `initialize`, `config/read`,
    a throwaway `thread/start` that shows today's settings, and `thread/resume` with those.
    """

    format = "codex"
    oldest_version = Codex.oldest_version

    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        super().__init__(job, resume)
        self._calls = 0
        self._args: list[str] = []
        self._home = ""
        self._config: Row = {}
        self._today: Row = {}
        """The settings that a new thread would get, as `thread/start` returns them."""
        self._thread_id = ""
        self._turn = CodexTurn()
        self._key: str | None = None
        self._keyed_turn_id: str | None = None
        """The turn that `_key` belongs to. A goal makes Codex start turns by itself at any time."""
        self._compacting = False
        self._last_unprompted: tuple[str, TurnCompleted] | None = None
        self._background: set[str] = set()
        """The ids of the subagents that are working, and of the commands that outlived a turn."""
        self._approvals: dict[str, tuple[Row, CodexApproval]] = {}
        self._changes: dict[str, list[Row]] = {}
        """Each pending patch by its item id, because a request to approve one does not hold it."""

    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        # The words of `command` before the CLI's name belong to a wrapper.
        starts = [n + 1 for n, word in enumerate(command) if os.path.basename(word) == "codex"]
        self._args = [*command[max(starts, default=len(command)) :], *self.job.args]
        overrides = codex_settings.config_arguments(self._args)
        client = {"name": "agent-worker-pool", "version": "1"}
        # Codex takes a permission profile at a resume only from a client of its experimental API.
        self._call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        program = [native_binary(command[0]), *command[1:]]
        return [*program, *self.job.args, *overrides, "app-server"], self.job.env

    def prompt(self, prompt: Prompt) -> None:
        self._key, self._keyed_turn_id = prompt.key, None
        content = user_input(prompt)
        self._call_on_thread("turn/start", input=content, clientUserMessageId=prompt.key)

    def steer(self, prompt: Prompt) -> None:
        self._turn.steer_keys.append(prompt.key)
        self._call_on_thread(
            "turn/steer",
            label=f"steer#{prompt.key}",
            expectedTurnId=self._turn.id,
            input=user_input(prompt),
            clientUserMessageId=prompt.key,
        )

    def compact(self, key: str, focus: str | None) -> None:
        self._key, self._keyed_turn_id, self._compacting = key, None, True
        if focus:  # The call has no parameter for a focus, so the model reads it in the history.
            quoted = json.dumps(focus, ensure_ascii=False)
            self._tell_model("focus", f"The user wants the next summary to focus on {quoted}.")
        self._call_on_thread("thread/compact/start")

    def interrupt(self) -> None:
        self._call_on_thread("turn/interrupt", turnId=self._turn.id)

    def answer(self, answer: ApprovalAnswer) -> None:
        request, approval = self._approvals.pop(answer.id)
        if answer.reason and not answer.allow:
            # A denial has no field for a reason. An earlier steer reaches the model with it.
            content = user_input(Prompt("", f"That request was denied: {answer.reason}"))
            thread_id, turn_id = request["params"]["threadId"], request["params"].get("turnId")
            self._call("turn/steer", threadId=thread_id, expectedTurnId=turn_id, input=content)
        self.outgoing.append({"id": request["id"], "result": approval.result(answer)})

    def parse(self, event: Row) -> Iterator[DriverEvent]:
        method, params = event.get("method"), event.get("params") or {}
        if method is None:
            label = str(event["id"]).rpartition("#")[0]
            if "error" in event:
                yield from self._error(label, str(event["error"]["message"]))
            else:
                yield from self._result(label, event["result"])
        elif "id" in event:
            self.events.append(self._request(event, method, params))
        else:
            before = len(self._background)
            yield from self._notification(method, params)
            if len(self._background) != before:
                yield BackgroundTasks(len(self._background))

    def _request(self, request: Row, method: str, params: Row) -> DriverEvent:
        id, changes = str(request["id"]), self._changes.get(params.get("itemId", ""), [])
        try:
            approval = read_request(id, method, params, changes)
        except (AttributeError, LookupError, TypeError):
            approval = None  # Codex would wait for ever for a request that gets no response.
        if approval:
            self._approvals[id] = request, approval
            return approval.asked
        error = {"code": METHOD_NOT_FOUND, "message": "Not supported."}
        self.outgoing.append({"id": request["id"], "error": error})
        return Log(f"refused a request of Codex that no approver can answer: {method}")

    def _result(self, label: str, result: Row) -> Iterator[DriverEvent]:
        match label:
            case "initialize":
                self.version, self._home = result.get("userAgent"), result.get("codexHome", "")
                self.outgoing.append({"method": "initialized"})
                self._call("config/read", cwd=os.path.realpath(self.job.cwd))
                if not self.resume:
                    # Given a `cwd` here, Codex may add it to config.toml as a trusted project.
                    self._call("thread/start", config=codex_settings.thread_config(self._args))
            case "config/read":
                self._config = result["config"]
                if self.resume:
                    params = codex_settings.probe_params(self._config)
                    self._call("thread/start", label="probe", **params)
                else:
                    self.settings["instructions"] = self._instructions_checksum()
            case "probe" if self.resume:
                self._today, thread_id = result, self.resume.conversation
                self._call("thread/unsubscribe", threadId=result["thread"]["id"])
                params = codex_settings.resume_params(result, self._config, self._args)
                self._call("thread/resume", threadId=thread_id, excludeTurns=True, **params)
            case "thread/start":
                yield self._open(result["thread"])
            case "thread/resume":
                yield from self._confirm_resume(result)
            case "instructions":
                self.settings["instructions"] = self._instructions_checksum()
            case "turn/start":
                self._keyed_turn_id = result["turn"]["id"]
                if self._last_unprompted and self._last_unprompted[0] == self._keyed_turn_id:
                    yield replace(self._last_unprompted[1], key=self._take_key())

    def _error(self, label: str, message: str) -> Iterator[DriverEvent]:
        match label.partition("#"):
            case "initialize" | "thread/start" | "probe", _, _:
                yield StartRefused(message)
            case "config/read", _, _ if self.resume:
                yield StartRefused(message)
            case "thread/resume", _, _:
                yield StartRefused(message, lost=bool(NO_SUCH_THREAD.search(message)))
            case "turn/start" | "thread/compact/start", _, _:
                failure = read_failure(message, None)
                yield TurnCompleted(self._take_key(), failure.outcome, failure=failure)
            case "steer", _, key if key in self._turn.steer_keys:
                self._turn.steer_keys.remove(key)
                yield SteerDropped(key)
            case "turn/steer", _, _:
                yield Log("Codex did not take the reason for a denial")
            case "instructions" | "focus", _, _:
                yield Log(f"Codex did not take the new {label}")

    def _confirm_resume(self, resumed: Row) -> Iterator[DriverEvent]:
        if wrong := codex_settings.differences(self._today, resumed, codex_settings.PERMISSIONS):
            way_out = "restore the earlier settings, or close the session to start afresh"
            message = f"the conversation did not take today's permissions ({wrong}): {way_out}"
            yield StartRefused(message, permanent=True)
            return
        if wrong := codex_settings.differences(self._today, resumed, codex_settings.MODEL_SETTINGS):
            yield Log(f"the resumed conversation kept earlier settings: {wrong}")
        yield self._open(resumed["thread"])
        # Codex reads `developer_instructions` only when a thread starts or is compacted.
        if self.settings.get("instructions", "") != self._instructions_checksum():
            text = self._config.get("developer_instructions") or "(There are none.)"
            preface = "These instructions replace the operator's earlier custom instructions:"
            self._tell_model("instructions", f"{preface}\n\n{text}")

    def _open(self, thread: Row) -> ConversationOpened:
        self._thread_id = thread["id"]
        self._add_rollouts_of(thread["id"], "archived_sessions")
        return ConversationOpened(thread["id"], glob.escape(thread["path"]))

    def _add_rollouts_of(self, thread_id: str, *folders: str) -> None:
        for folder in folders if self._home else ():
            name = f"rollout-*-{glob.escape(thread_id)}.jsonl"
            if (pattern := f"{glob.escape(self._home)}/{folder}/{name}") not in self.extra_files:
                self.extra_files.append(pattern)

    def _instructions_checksum(self) -> str:
        text = self._config.get("developer_instructions")
        return str(zlib.crc32(json.dumps(text).encode())) if text else ""

    def _notification(self, method: str, params: Row) -> Iterator[DriverEvent]:
        """Handle what matters in any thread. Each subagent runs in a thread of its own."""
        thread_id = params.get("threadId")
        is_subagent = thread_id != self._thread_id
        match method, params:
            case "serverRequest/resolved", {"requestId": id}:
                self._approvals.pop(str(id), None)
                yield ApprovalWithdrawn(str(id))
            case "mcpServer/startupStatus/updated", {"status": "failed", "name": name}:
                yield Log(f"the MCP server {name} did not start")
            case "item/started", {"item": {"type": "fileChange", "id": id, "changes": changes}}:
                self._changes[id] = changes
            case "item/completed", {"item": {"id": id}}:
                self._changes.pop(id, None)
                self._background.discard(id)
            case "turn/started", {"threadId": id} if is_subagent:
                self._background.add(id)
                self._add_rollouts_of(id, "sessions/*/*/*", "archived_sessions")
            case "turn/completed" | "thread/closed", {"threadId": id} if is_subagent:
                self._background.discard(id)
        if not is_subagent:
            yield from self._turn_event(method, params)

    def _turn_event(self, method: str, params: Row) -> Iterator[DriverEvent]:
        match method, params:
            case "turn/started", {"turn": {"id": id}}:
                self._turn = CodexTurn(id)
                if self._compacting:
                    self._keyed_turn_id, self._compacting = id, False
                yield TurnStarted()
            case "item/agentMessage/delta", {"delta": str(text)}:
                yield Streamed("text", text)
            case "item/started", {"item": {"type": "agentMessage"}}:
                # A command that runs on while the model speaks is no safe moment for a steer.
                self.running_tools.clear()
                yield Streamed("reset")
            case "item/started", {"item": {"type": kind, "id": id} as item} if kind in TOOLS:
                if kind not in REMOTE_TOOLS:
                    self.running_tools.add(id)
                if item.get("processId"):
                    self._turn.processes.add(id)
                yield Streamed("tool", item.get("tool") or kind)
            case "item/completed", {"item": item}:
                self._complete_item(item)
            case "hook/completed", {"run": {"status": "blocked" | "stopped"} as run}:
                feedback = " ".join(entry["text"] for entry in run.get("entries") or [])
                self._turn.blocked_by_hook = f"a {run['eventName']} hook stopped it: {feedback}"
            case "error", {"willRetry": True, "error": error}:
                # The provider's own words may quote a key or a prompt, and the host logs this text.
                status = http_status(error.get("codexErrorInfo"))
                details = error.get("additionalDetails") or error["message"]
                yield Streamed("retry", f"the provider answered {status}" if status else details)
            case "turn/completed", _:
                yield from self._complete_turn(params["turn"])

    def _complete_item(self, item: Row) -> None:
        self.running_tools.discard(item["id"])
        self._turn.processes.discard(item["id"])
        if item["type"] == "userMessage" and (key := item.get("clientId")):
            self._turn.prompt_keys.append(key)
        elif item["type"] == "agentMessage" and item["text"].strip():
            self._turn.last_text = item["text"]
            if item.get("phase") == "final_answer":
                self._turn.answer = item["text"]

    def _complete_turn(self, summary: Row) -> Iterator[DriverEvent]:
        turn, self._turn = self._turn, CodexTurn()
        end = _outcome_of(turn, summary)
        if end.outcome is Outcome.REPLIED:
            self._background |= turn.processes
        if not end.failure:  # After a failure, Codex may still hold a steer for the next turn.
            yield from (SteerDropped(key) for key in turn.steer_keys if key not in turn.prompt_keys)
        if summary["id"] == self._keyed_turn_id or self._key in turn.prompt_keys:
            joined = [key for key in turn.steer_keys if key in turn.prompt_keys]
            yield replace(end, key=self._take_key(), joined=joined)
        else:
            self._last_unprompted = summary["id"], end
            yield end

    def _take_key(self) -> str | None:
        key, self._key, self._keyed_turn_id, self._compacting = self._key, None, None, False
        return key

    def _tell_model(self, label: str, text: str) -> None:
        content = [{"type": "input_text", "text": text}]
        message = {"type": "message", "role": "developer", "content": content}
        self._call_on_thread("thread/inject_items", label=label, items=[message])

    def _call_on_thread(self, method: str, label: str = "", **params: object) -> None:
        self._call(method, label, threadId=self._thread_id, **params)

    def _call(self, method: str, label: str = "", **params: object) -> None:
        """Queue a call whose id begins with its label, so that its response explains itself."""
        self._calls += 1
        id = f"{label or method}#{self._calls}"
        self.outgoing.append({"id": id, "method": method, "params": params})


def _outcome_of(turn: CodexTurn, summary: Row) -> TurnCompleted:
    match summary:
        case {"status": "interrupted"}:
            return TurnCompleted(None, Outcome.INTERRUPTED, turn.answer)
        case {"error": {"message": str(message)} as error}:
            failure = read_failure(message, error.get("codexErrorInfo"))
            text = "" if is_cut_off(message) else turn.answer
            return TurnCompleted(None, failure.outcome, text, failure)
        case {"status": "completed"} if turn.blocked_by_hook and not turn.prompt_keys:
            failure = TurnFailure("rejected", turn.blocked_by_hook)
            return TurnCompleted(None, failure.outcome, turn.answer, failure)
        case {"status": "completed"}:
            return TurnCompleted(None, Outcome.REPLIED, turn.answer or turn.last_text)
    return TurnCompleted(None, None)
