"""The driver of any ACP agent, which relies only on what the protocol specifies."""

import glob
import os
import time
from collections.abc import Iterator
from typing import ClassVar

from bridge.tail import SHAPE_ERRORS, Row
from bridge.turns import TokenUsage
from worker_pool._ipc.protocol import HISTORY, ApprovalAnswer, Bookmark, Log, Prompt, RunCli
from worker_pool._records import replace
from worker_pool._worker.drivers.acp.endings import AcpStop
from worker_pool._worker.drivers.acp.history import AgentHistory
from worker_pool._worker.drivers.acp.journal import Journal
from worker_pool._worker.drivers.acp.opening import SessionOpener, SessionReady
from worker_pool._worker.drivers.acp.permissions import (
    PendingRequest,
    PermissionRequests,
    is_host_tool,
    only_reads_inside,
    permission_request,
)
from worker_pool._worker.drivers.acp.recorder import Events, TurnRecorder
from worker_pool._worker.drivers.acp.unread import UnreadTurns
from worker_pool._worker.drivers.base import (
    CliCommand,
    ConversationOpened,
    Driver,
    DriverEvent,
    EndEvent,
    StartRefused,
    command_text,
)
from worker_pool._worker.drivers.rpc import INVALID_PARAMS, METHOD_NOT_FOUND, RpcClient
from worker_pool._worker.transcripts.follower import cursor_of

ZERO_WIDTH_SPACE = "\u200b"
STRAY_PAUSE_S = 1.5


class AcpDriver(Driver):
    resumes_from_transcript = False
    opener_type: ClassVar[type[SessionOpener]] = SessionOpener
    recorder_type: ClassVar[type[TurnRecorder]] = TurnRecorder
    history_type: ClassVar[type[AgentHistory] | None] = None
    """None if the pool does not know the format of the agent's own history."""
    reads_instructions: ClassVar[bool] = False
    """True if the agent gets them at its start. ACP has no field, so else each prompt has them."""
    has_safe_commands: ClassVar[bool] = False
    compact_command: ClassVar[str | None] = None
    """ACP has no request for a compaction, but some agents have a slash command for it."""
    lacks_mcp: ClassVar[str | None] = None
    """What it means if this agent opens a session without having listed the host's tools."""

    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        super().__init__(job, resume)
        self._journal = Journal(
            (resume and resume.path) or f"{job.folder}/journal/{job.fresh_id}.jsonl"
        )
        self.output_copy = self._journal.output_copy
        self._session_id = resume.conversation if resume else None
        self._rpc = RpcClient(self.outgoing)
        self._opener = self.opener_type(self._rpc, job, resume, self.history_type)
        self._permissions = PermissionRequests(self._rpc)
        self.commands = None if self.has_safe_commands else {}
        self._recorder: TurnRecorder | None = None
        """None until the session is open, which keeps a replay of old turns out of the journal."""

    # A subclass overrides these methods for its agent's quirks.

    def command_line(self, command: list[str]) -> list[str]:
        return [*command, *self.job.args]

    def environment(self) -> dict[str, str]:
        return self.job.env

    def as_plain_text(self, text: str) -> str:
        """A leading slash runs a command, and most agents skip ordinary spaces to find one."""
        return ZERO_WIDTH_SPACE + text if text.lstrip().startswith("/") else text

    def may_run(self, command: Row) -> bool:
        """ACP does not say what a command changes, so only a known one is safe."""
        return False

    def session_opened(self, recorder: TurnRecorder) -> None:
        pass

    def turn_ended(self, end: EndEvent) -> Events:
        """Yield what the worker must know before it hears of this end."""
        return iter(())

    def prompt_extras(self, prompt: Prompt) -> Row:
        return {}

    def denial_extras(self, reason: str | None) -> Row:
        return {}

    def complete_call(self, call: Row) -> Row:
        """Return the tool call as the approver should see it."""
        return call

    def question(self, request: Row) -> PendingRequest | None:
        """Read a request that is the agent's own way to ask its user, which ACP does not define."""
        return None

    # The rest is the same for every agent.

    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        os.makedirs(os.path.dirname(self._journal.output_copy), 0o700, exist_ok=True)
        self._opener.start()
        return self.command_line(command), self.environment()

    def prompt(self, prompt: Prompt) -> None:
        plain = replace(prompt, text=self.as_plain_text(prompt.text))
        blocks = [{"type": "text", "text": command_text(plain) if prompt.command else plain.text}]
        if self.job.instructions and not self.reads_instructions:
            text = f"[The operator's present instructions:]\n{self.job.instructions}\n[End.]\n\n"
            blocks.insert(0, {"type": "text", "text": text})
        if self._opener.takes_images:
            for media_type, data in self.inline_images(prompt):
                blocks.append({"type": "image", "mimeType": media_type, "data": data})
        elif prompt.files:
            self.events.append(Log("the model got only an image's path: the agent takes no images"))
        self._send_prompt(prompt, blocks, compaction=False)

    @property
    def takes_steer(self) -> bool:
        return False

    def compact(self, key: str, focus: str | None) -> None:
        if not self.compact_command:
            super().compact(key, focus)
            return
        text = f"{self.compact_command} {focus or ''}".strip()
        self._send_prompt(Prompt(key, text), [{"type": "text", "text": text}], compaction=True)

    def interrupt(self) -> None:
        if self._recorder and self._recorder.turn:
            self._recorder.turn.cancelled = True
            self._rpc.notify("session/cancel", sessionId=self._session_id)
            self.events += self._permissions.withdraw_all()

    def tick(self) -> None:
        recorder = self._recorder
        if recorder and (turn := recorder.turn) and turn.is_stray:
            if self.running_tools and not turn.cancelled:
                self.tick_at = time.monotonic() + STRAY_PAUSE_S
            else:
                self.events += self._handle(recorder.end(AcpStop("finished"), turn), recorder)

    def answer(self, answer: ApprovalAnswer) -> None:
        self.events += self._permissions.answer(answer)

    def parse(self, event: Row) -> Iterator[DriverEvent]:
        match event:
            case {"method": _, "id": id}:
                yield from self._take_request(id, event)
            case {"method": "$/cancel_request", "params": {"requestId": id}}:
                yield from self._permissions.withdraw(id)
            case {"params": {"update": {"availableCommands": listed}}}:
                safe = filter(self.may_run, listed)
                self.commands = {one["name"]: CliCommand(one["description"]) for one in safe}
            case {"error": _} if event.get("id") is None:
                # The agent could not read a request's id. Only the last one can still be open.
                yield from self.parse(event | {"id": self._rpc.last_id})
            case _ if self._recorder:
                yield from self.record(event, self._recorder)
            case _:
                yield from self._open(event)

    @classmethod
    def complete_transcript(cls, bookmark: Bookmark, key: str | None) -> None:
        cursor = cursor_of(bookmark)
        for path in [bookmark.path] if bookmark.path else glob.glob(bookmark.pattern):
            journal, history = Journal(path), None
            if cls.history_type and (location := bookmark.settings.get(HISTORY)):
                history = cls.history_type(bookmark.conversation, location)
            UnreadTurns(journal, bookmark.conversation, cls.recorder_type, history).record(
                cursor, key
            )

    def _open(self, message: Row) -> Iterator[DriverEvent]:
        result = self._opener.take(message)
        self.version = self._opener.version
        self.model = self.job.model or _model_in(message.get("result")) or self.model
        lacks_tools = self.job.tools and not self.has_listed_tools
        if isinstance(result, SessionReady) and lacks_tools and self.lacks_mcp:
            yield StartRefused(self.lacks_mcp, permanent=True)
        elif isinstance(result, SessionReady):
            self._session_id = session_id = result.session_id
            self._journal.clear_output_copy()
            self._recorder = self.recorder_type(session_id, self._journal.append)
            self._recorder.history = history = self._opener.find_history(session_id)
            self.settings.pop(HISTORY, None)
            self.settings.update({HISTORY: history.location} if history else {})
            self._recorder.totals = TokenUsage(cost_usd=float(self.settings.get("cost_usd", 0)))
            self.session_opened(self._recorder)
            resumable = self._opener.resume_method is not None
            pattern = glob.escape(self._journal.path)
            yield ConversationOpened(session_id, pattern, resumable, result.missing)
        elif result:
            yield result

    def _send_prompt(self, prompt: Prompt, blocks: list[Row], *, compaction: bool) -> None:
        assert self._recorder
        self._journal.clear_output_copy()
        request_id = self._rpc.call(
            "session/prompt",
            sessionId=self._session_id,
            prompt=blocks,
            **self.prompt_extras(prompt),
        )
        row = self._recorder.prompt_row(prompt.key, prompt.text, request_id, compaction=compaction)
        self.events += self._recorder.begin(
            row | ({"command": prompt.command} if prompt.command else {})
        )

    def record(self, message: Row, recorder: TurnRecorder) -> Iterator[DriverEvent]:
        match message:
            case {"method": "session/update", "params": {"update": {"toolCallId": str()} as call}}:
                self._permissions.note_call(call)
                self.running_tools = set(self._permissions.open_calls)
            case {"params": {"update": {"used": used, "size": size}} as params} if recorder.is_ours(
                params
            ):
                self.context_tokens, self.context_limit = used, size
        yield from self._handle(recorder.take(message), recorder)
        if recorder.turn and recorder.turn.is_stray:
            self.tick_at = time.monotonic() + STRAY_PAUSE_S

    def _handle(self, events: Events, recorder: TurnRecorder) -> Events:
        for event in events:
            if isinstance(event, EndEvent):
                if self.job.tools and not self.has_listed_tools:
                    yield Log("the agent has not asked for the host's tools: it may take no MCP")
                yield from self._permissions.withdraw_all()
                yield from self.turn_ended(event)
                if event.key:
                    self._journal.clear_output_copy()
                if recorder.totals.cost_usd:  # An agent's running total may go on after a resume.
                    self.settings["cost_usd"] = str(recorder.totals.cost_usd)
            yield event

    def _take_request(self, id: object, request: Row) -> Iterator[DriverEvent]:
        """Every request gets a response, since the agent would otherwise wait for ever."""
        is_harmless = False
        try:
            if request["method"] == "session/request_permission":
                params = request["params"]
                call = self.complete_call(self._permissions.note_call(params["toolCall"]))
                is_harmless = only_reads_inside(call, self.job.files_dir)
                is_harmless |= is_host_tool(call, self.job.tools)  # The pool asks, if anybody does.
                pending = permission_request(id, call, params["options"], self.denial_extras)
            elif question := self.question(request):
                pending = question
            else:
                self._rpc.refuse(id, METHOD_NOT_FOUND, "Method not found")
                return
        except SHAPE_ERRORS:
            self._rpc.refuse(id, INVALID_PARAMS, "Invalid params")
            yield Log("a request for approval was refused, since its shape is unknown")
            return
        recorder = self._recorder
        if not (recorder and recorder.turn) or recorder.turn.cancelled:
            self._rpc.respond(id, pending.cancelled)
            return
        self._permissions.add(pending)
        yield from recorder.take(request)
        if is_harmless:
            yield from self._permissions.answer(ApprovalAnswer(pending.asked.id, allow=True))
        else:
            yield pending.asked


def _model_in(result: object) -> object:
    """Return the model that the answer to an opening request names, in either of ACP's ways."""
    match result:
        case {"models": {"currentModelId": model}}:
            return model
        case {"configOptions": list(options)}:
            models = (one for one in options if one.get("category") == "model")
            return next((one.get("currentValue") for one in models), None)
    return None
