"""Drives pi in its RPC mode."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from bridge.errors import classify
from bridge.formats.pi import add_message, message_id
from bridge.tail import Row
from bridge.turns import ANNOUNCED_IDS, COMPLETED, ParsedTurn, RowIds
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    ApprovalAsked,
    ApprovalWithdrawn,
    Bookmark,
    Log,
    Prompt,
    RunCli,
    Streamed,
)
from worker_pool._records import replace
from worker_pool._worker.drivers import steps
from worker_pool._worker.drivers.base import (
    CliCommand,
    ConversationOpened,
    Driver,
    DriverEvent,
    EndEvent,
    StartRefused,
    SteerDropped,
    TurnStarted,
    command_text,
    one_line,
    retry_cause,
    retrying,
)
from worker_pool._worker.drivers.decisions import denial_text
from worker_pool._worker.drivers.pi import host_tools, settings
from worker_pool._worker.drivers.pi.dialogs import CANCELLED, DIALOGS, dialog_result, read_dialog
from worker_pool._worker.drivers.pi.session_file import prepare_resume
from worker_pool._worker.drivers.programs import npm_version, own_arguments, parse_version

PACKAGES = ("@earendil-works/pi-coding-agent", "@mariozechner/pi-coding-agent")
NOTHING_TO_COMPACT = ("Already compacted", "Nothing to compact")
KINDS = {
    "bash": "execute",
    "read": "read",
    **dict.fromkeys(("edit", "write"), "edit"),
    **dict.fromkeys(("find", "grep", "ls"), "search"),
}


@dataclass
class PiTurn:
    """What the driver has seen of the running turn."""

    key: str | None = None
    messages: ParsedTurn = field(
        default_factory=lambda: ParsedTurn("", row_ids=RowIds(ANNOUNCED_IDS))
    )
    steers: dict[str, str] = field(default_factory=dict)
    """The text of each steer that pi has not refused, by its key."""
    aborted: bool = False
    call_kinds: dict[str, str] = field(default_factory=dict)
    """The kind of each tool call that is running, by its id."""

    def drop_steers(self, texts: list[str]) -> list[SteerDropped]:
        """Forget the steers that have these texts. Of equal ones, pi takes the earliest first."""
        left, dropped = list(texts), []
        for key, text in reversed(list(self.steers.items())):
            if text in left:
                left.remove(text)
                del self.steers[key]
                dropped.append(SteerDropped(key))
        return dropped


class PiDriver(Driver):
    """No one event marks a turn's end in every version of pi, so the driver asks.

    `agent_end` comes after each attempt, and a retry or a compaction may follow it. Only newer
    versions then send `agent_settled`, and a prompt that an extension handles gets neither. So
    whenever the turn may be over, the driver sends `get_state`. The turn is over if pi is idle in
    its answer, and has begun nothing new in the events before that answer.
    """

    model_flags = ("--model",)

    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        super().__init__(job, resume)
        self._conversation = resume.conversation if resume else job.fresh_id
        self._path = f"{job.env[settings.FOLDER_VARIABLE]}/sessions/{self._conversation}.jsonl"
        self._args: list[str] = []
        self._file_settings: Row = {}
        """The settings in pi's files, as they were at this start."""
        self._state: Row | None = None
        """pi's last answer to `get_state`, or None before pi is ready."""
        self._turn: PiTurn | None = None
        self._unanswered_commands = 0
        self._is_working = False
        """True from the start of an attempt, a retry or a compaction until its end event."""
        self._answers_in_a_row = 0
        self._queued: list[str] = []
        """The steers that pi holds, and has not yet added to the conversation."""
        self._dialogs: dict[str, ApprovalAsked] = {}

    @classmethod
    def current_header(cls, job: RunCli, header: Row) -> Row:
        """pi runs its tools in the folder that the header names, and not in its own."""
        is_header = header.get("type") == "session"
        return header | {"cwd": job.cwd} if is_header else header

    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        job, self._args = self.job, own_arguments("pi", command, self.job.args)
        settings.refuse_conversation_flags(self._args)
        # pi never says its version. With a wrapper, a later word of the command may name pi.
        versions = (npm_version(word, *PACKAGES) for word in command if os.path.isfile(word))
        self.version = next(filter(None, versions), None)
        self._file_settings = settings.read_settings(
            self._args, job.env, job.cwd, parse_version(self.version)
        )
        resumes = self.resume and self.resume.path
        overrides = self._apply_current_settings() if resumes else []
        if job.instructions:
            overrides += settings.instruction_arguments(job.env, job.cwd)
        self.outgoing.append({"type": "get_commands", "id": "commands"})
        self.outgoing.append({"type": "get_state", "id": "ready"})
        overrides += host_tools.arguments(job, self._args)
        env = job.env | host_tools.variables(job)
        return [*command, *job.args, *overrides, "--mode", "rpc", "--session", self._path], env

    def prompt(self, prompt: Prompt) -> None:
        self._turn = PiTurn(prompt.key)
        self._send_prompt("prompt", prompt)

    def steer(self, prompt: Prompt) -> None:
        assert self._turn
        # The `steer` command would skip the extensions that filter input in older versions.
        text = self._send_prompt(f"steer:{prompt.key}", prompt, streamingBehavior="steer")
        self._turn.steers[prompt.key] = text

    def compact(self, key: str, focus: str | None) -> None:
        self._turn = PiTurn(key)
        self._unanswered_commands += 1
        instructions = {"customInstructions": focus} if focus else {}
        self.outgoing.append({"type": "compact", "id": "compact"} | instructions)
        self.events.append(TurnStarted())

    def interrupt(self) -> None:
        if self._turn:
            self._turn.aborted = True
        if self._queued:  # Newer versions would go on with a held steer after the abort.
            self.outgoing.append({"type": "clear_queue", "id": "clear"})
        self.outgoing.append({"type": "abort"})
        self.events += self._cancel_dialogs()  # An abort waits for the extension that asked.

    def answer(self, answer: ApprovalAnswer) -> None:
        dialog = self._dialogs.pop(answer.id)
        if answer.reason and not answer.allow and self.running_tools:
            # A dialog's answer has no field for a reason, so the model gets it as a steer.
            self.outgoing.append({"type": "steer", "message": denial_text(answer.reason)})
        self._respond(answer.id, dialog_result(dialog, answer))

    def parse(self, event: Row) -> Iterator[DriverEvent]:
        match event:
            case {"assistantMessageEvent": {"type": "text_delta", "delta": str(text)}}:
                yield Streamed("text", text)
            case {"type": "message_start", "message": {"role": "assistant"}}:
                yield Streamed("reset")
            case {"type": "message_end", "message": message}:
                is_models = message["role"] == "assistant"
                self._answers_in_a_row = self._answers_in_a_row + 1 if is_models else 0
                if self._turn and (id := message_id(message)):
                    self._turn.messages.add_row(id)
                if self._turn and is_models:
                    add_message(self._turn.messages, message)
                    self.model = message.get("model")
                    self.context_tokens = (message.get("usage") or {}).get("totalTokens")
            case {"type": "tool_execution_start", "toolName": str(name)}:
                self.running_tools.add(event["toolCallId"])
                kind = KINDS.get(name, "other")
                if self._turn:
                    self._turn.call_kinds[event["toolCallId"]] = kind
                title = steps.subject(kind, event.get("args"))
                yield steps.step_began(event["toolCallId"], name, kind, title)
            case {"type": "tool_execution_end"}:
                self.running_tools.discard(event["toolCallId"])
                if self._turn:
                    self._turn.call_kinds.pop(event["toolCallId"], None)
                yield steps.step_changed(
                    event["toolCallId"], "failed" if event.get("isError") else "done"
                )
            case {"type": "queue_update"}:
                self._queued = event["steering"]
            case {"type": "agent_start"}:
                self._turn = self._turn or PiTurn()
                self._is_working, self.finishing = True, False
                yield TurnStarted()
            case {"type": "auto_retry_start"}:
                self._is_working = self.finishing = True
                yield retrying(retry_cause(event.get("errorMessage", "")), event.get("delayMs"))
            case {"type": "compaction_start"}:
                self._is_working = self.finishing = True
            case {"type": "compaction_end", "willRetry": True} if self._can_retry():
                pass
            case {"type": "agent_end" | "agent_settled" | "compaction_end"} | {
                "type": "auto_retry_end",
                "success": False,
            }:
                self._is_working = False
                self._ask_if_over()
            case {"type": "extension_ui_request", "method": method} if method in DIALOGS:
                self.events.append(self._open_dialog(event))
            case {"method": "notify", "notifyType": "error" | "warning", "message": str(text)}:
                yield Log(f"pi warns: {one_line(text)}")  # Such as an MCP server that is down.
            case {"type": "extension_error"}:
                yield Log(f"the extension {event['extensionPath']} failed on {event['event']}")
            case {"type": "response"}:
                yield from self._response(event)

    def _apply_current_settings(self) -> list[str]:
        """Prepare the session file for a resume, and return the arguments that it needs too."""
        model = settings.model_for_resume(self._args, self._file_settings)
        prepare_resume(self._path, model)
        if model is None:
            self.events.append(Log("pi kept the conversation's model: choose one with --model"))
        return settings.tool_arguments(self._args, self._file_settings, parse_version(self.version))

    def _can_retry(self) -> bool:
        """After an overflow, pi 0.73 says that it will retry even if it can't, and then goes quiet.

        It can retry only if dropping one failed answer leaves a message that is not the model's.
        """
        return bool(self._turn and self._turn.messages.failure) and self._answers_in_a_row == 1

    def _response(self, response: Row) -> Iterator[DriverEvent]:
        kind, _, key = str(response.get("id")).partition(":")
        if kind == "ready":
            yield self._open(response)
        elif kind == "commands":
            # An extension's command is code, which may switch the conversation or its model.
            self.commands = {
                one["name"].removeprefix("skill:"): CliCommand(one.get("description"), one["name"])
                for one in (response.get("data") or {}).get("commands", ())
                if one["source"] in ("prompt", "skill")
            }
        elif kind == "clear" and response["success"] and self._turn:
            yield from self._turn.drop_steers(response["data"]["steering"])
        elif kind == "state":
            self._state = state = response["data"]
            self.context_limit = (state.get("model") or {}).get("contextWindow")
            self.finishing = self.finishing or state["isStreaming"]
            is_busy = state["isStreaming"] or state["isCompacting"] or self._is_working
            if self._turn and not (is_busy or self._unanswered_commands):
                yield from self._complete(self._turn)
        elif kind in ("compact", "prompt", "steer"):
            self._unanswered_commands -= 1
            error = "" if response["success"] else str(response["error"])
            if self._turn and error and kind == "steer":
                del self._turn.steers[key]
                yield SteerDropped(key)
            elif self._turn and error and not error.startswith(NOTHING_TO_COMPACT):
                self._turn.messages.failed(classify(error))
            self._ask_if_over()

    def _open(self, response: Row) -> DriverEvent:
        if not response["success"]:
            return StartRefused(str(response.get("error")))
        self._state = response["data"]
        model = response["data"].get("model") or {}
        if problem := settings.model_problem(self._args, self._file_settings, model):
            return StartRefused(problem, permanent=True)
        if self.resume and not response["data"]["messageCount"]:
            return StartRefused("pi found no conversation in its session file", lost=True)
        return ConversationOpened(self._conversation, glob.escape(self._path))

    def _complete(self, turn: PiTurn) -> Iterator[DriverEvent]:
        self._turn, self.finishing = None, False
        yield from self._cancel_dialogs()  # pi does not say when a dialog has timed out.
        # pi would put what it still holds behind the next prompt, so this process must get none.
        dropped = turn.drop_steers(self._queued)
        yield from dropped
        # If an extension has rewritten a held text, there is no telling which steer it was.
        joined = list(turn.steers) if len(dropped) == len(self._queued) else []
        yield replace(_outcome_of(turn), joined=joined, needs_restart=bool(self._queued))

    def _send_prompt(self, id: str, prompt: Prompt, **options: str) -> str:
        """Queue the prompt, and return its text as pi gets it."""
        # A slash at the very start would run an extension's command, a skill or a template.
        text = f" {prompt.text}" if prompt.text.startswith("/") else prompt.text
        if prompt.command and self.commands:
            text = command_text(prompt, self.commands[prompt.command].target)
        command: Row = {"type": "prompt", "id": id, "message": text, **options}
        if prompt.files:
            command["images"] = [
                {"type": "image", "mimeType": media_type, "data": data}
                for media_type, data in self.inline_images(prompt)
            ]
            if "image" not in ((self._state or {}).get("model") or {}).get("input", ["image"]):
                self.events.append(Log('pi leaves out images: its model\'s "input" lacks "image"'))
        self._unanswered_commands += 1
        self.outgoing.append(command)
        return text

    def _ask_if_over(self) -> None:
        self.outgoing.append({"type": "get_state", "id": "state"})

    def _open_dialog(self, request: Row) -> DriverEvent:
        if self._state is None:
            self._respond(request["id"], CANCELLED)
            return Log("cancelled a dialog that an extension opened while pi was starting")
        # A dialog names no call. It may be about any that runs, so they must all be of one kind.
        kinds = {*self._turn.call_kinds.values()} if self._turn else set()
        kind = kinds.pop() if len(kinds) == 1 else "other"
        self._dialogs[request["id"]] = dialog = replace(read_dialog(request), kind=kind)
        return dialog

    def _cancel_dialogs(self) -> list[DriverEvent]:
        ids, self._dialogs = list(self._dialogs), {}
        for id in ids:
            self._respond(id, CANCELLED)
        return [ApprovalWithdrawn(id) for id in ids]

    def _respond(self, id: str, result: Row) -> None:
        self.outgoing.append({"type": "extension_ui_response", "id": id} | result)


def _outcome_of(turn: PiTurn) -> EndEvent:
    messages = turn.messages
    if turn.aborted and messages.outcome not in COMPLETED:
        messages.interrupted()
    elif messages.outcome is None:  # An extension handled the prompt, or its tool ended the turn.
        messages.answered()
    ids = messages.row_ids
    return EndEvent(
        turn.key, messages.outcome, messages.text, messages.failure, row_ids=ids, answer_ids=ids
    )
