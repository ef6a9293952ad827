"""Claude Code's stream-json protocol, which the demo agent speaks too."""

import json
import os
from collections.abc import Generator, Iterator
from contextlib import suppress

from bridge.formats.claude import read_usage
from bridge.tail import SHAPE_ERRORS, Row
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    ApprovalWithdrawn,
    Bookmark,
    Log,
    Prompt,
    RunCli,
    Streamed,
)
from worker_pool._worker.drivers.base import (
    TOOL_SERVER,
    BackgroundTasks,
    CliCommand,
    ConversationOpened,
    Driver,
    DriverEvent,
    McpMessage,
    StartRefused,
    TurnStarted,
    retrying,
)
from worker_pool._worker.drivers.claude import setup
from worker_pool._worker.drivers.claude.approvals import read_request
from worker_pool._worker.drivers.claude.deferred import drop_deferred_call
from worker_pool._worker.drivers.claude.messages import ClaudeMessages
from worker_pool._worker.drivers.claude.steps import ClaudeSteps
from worker_pool._worker.drivers.claude.turn import ClaudeTurn
from worker_pool._worker.drivers.decisions import PendingDecision
from worker_pool._worker.drivers.programs import flag_value

STARTUP_REQUEST = "ready"
SAFE_COMMANDS = ("code-review", "context", "security-review")
CANCEL_REQUEST = "cancel "


class ClaudeDriver(Driver):
    carries_mcp = True
    model_flags = ("--model",)
    keeps_schema = True

    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        super().__init__(job, resume)
        self._conversation = resume.conversation if resume else job.fresh_id
        self._resume_settings = setup.ResumeSettings(
            self.settings, [*job.command, *self.job.args], job.env
        )
        self._startup = self._startup_requests()
        self._startup_request = next(self._startup)
        self._opened = False
        self._turn, self._steps = ClaudeTurn(), ClaudeSteps()
        self._pending: dict[str, PendingDecision] = {}
        self._failed_servers: set[str] = set()
        self._running_hooks: set[str] = set()
        self._async_hooks: set[str] = set()
        """The hooks that have outlived a turn, which makes them background work."""
        self._task_count = self._input_tokens = 0
        self._limit_resets_at: float | None = None

    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        args = setup.headless_args(self.job.args, self._conversation)
        self.version = setup.installed_version(command[0])
        self._request(STARTUP_REQUEST, self._startup_request)
        if self.job.tools:
            args += ["--allowedTools", f"mcp__{TOOL_SERVER}"]
        if self.job.files_dir:
            args += ["--add-dir", self.job.files_dir]
        if self.resume and self.resume.path:
            drop_deferred_call(self.resume.path)
        args += ["--resume" if self.resume else "--session-id", self._conversation]
        # An eager flush puts the prompt on disk at once, so that it survives a kill.
        return [*command, *args], {"CLAUDE_CODE_EAGER_FLUSH": "1"} | self.job.env

    def prompt(self, prompt: Prompt) -> None:
        self._turn = ClaudeTurn(prompt.key, is_command=bool(prompt.command))
        self._write_prompt(prompt)

    def steer(self, prompt: Prompt) -> None:
        self._turn.queued_steers.add(prompt.key)
        self._write_prompt(prompt)

    def compact(self, key: str, focus: str | None) -> None:
        self._turn = ClaudeTurn(key, compacts=True)
        # In a command's arguments, `@path` could inline any file with no approval.
        command = f"/compact {focus or ''}".replace("@", "\\@").rstrip()
        self._write_user(key, command)

    def interrupt(self) -> None:
        self._turn.interrupted = True
        for key in self._turn.queued_steers:  # The CLI would run these next.
            cancel = {"subtype": "cancel_async_message", "message_uuid": key}
            self._request(CANCEL_REQUEST + key, cancel)
        self._request(os.urandom(16).hex(), {"subtype": "interrupt"})

    def answer(self, answer: ApprovalAnswer) -> None:
        if pending := self._pending.pop(answer.id, None):
            self._respond(answer.id, subtype="success", response=pending.result(answer))

    def parse(self, event: Row) -> Iterator[DriverEvent]:
        if event.get("parent_tool_use_id"):  # A subagent's messages are no part of the turn.
            return
        match event:
            case {"type": "stream_event"}:
                yield from self._stream(event["event"])
            case {"type": "system"}:
                yield from self._system(event)
            case {"type": "assistant", "message": {"content": list(blocks)}}:
                self._turn.messages.add_block(event)
                self.running_tools.update(b["id"] for b in blocks if b["type"] == "tool_use")
                yield from self._steps.read(blocks, None)
            case {"type": "user", "message": {"content": list(blocks)}}:
                self.running_tools.difference_update(block.get("tool_use_id") for block in blocks)
                self._turn.messages.asked_for_more()
                yield from self._steps.read(blocks, event.get("tool_use_result"))
            case {"type": "result", "is_error": True} if not self._opened:
                message = " ".join(event.get("errors") or [event.get("result") or ""])
                yield StartRefused(message, lost="No conversation found" in message)
            case {"type": "result"}:
                self.finishing = False
                if self._running_hooks and not self._turn.interrupted:
                    self._async_hooks |= self._running_hooks
                    yield self._background_work()
                self._running_hooks.clear()
                with suppress(*SHAPE_ERRORS):
                    self.context_limit = self._context_limit(event["modelUsage"])
                yield from self._turn.take_result(event, self._limit_resets_at)
            case {"type": "command_lifecycle", "state": state, "command_uuid": key}:
                yield from self._turn.take_state(key, state)
            case {"type": "rate_limit_event", "rate_limit_info": limit}:
                rejected = limit.get("status") == "rejected"
                self._limit_resets_at = limit.get("resetsAt") if rejected else None
            case {"type": "control_response", "response": response}:
                yield from self._response(response)
            case {"type": "control_request", "request": {"subtype": "mcp_message"} as request}:
                yield from self._for_tools(event["request_id"], request["message"])
            case {"type": "control_request", "request": {"tool_name": str(tool)} as request} if (
                tool in (f"mcp__{TOOL_SERVER}__{name}" for name in self.job.tools)
            ):  # A rule in the CLI's settings, or its plan mode, outweighs `--allowedTools`.
                allow = {"behavior": "allow", "updatedInput": request["input"]}
                self._respond(event["request_id"], subtype="success", response=allow)
            case {"type": "control_request"}:
                yield self._ask(event["request_id"], event["request"])
            case {"type": "control_cancel_request"}:
                self._pending.pop(event["request_id"], None)
                yield ApprovalWithdrawn(event["request_id"])

    def _startup_requests(self) -> Generator[Row, Row, None]:
        """Yield each control request of the start, and receive the CLI's answer to it."""
        initialize: Row = {"subtype": "initialize"}
        if flag_value(self.job.args, "--system-prompt-snapshot") is None:
            # With a snapshot, a resume would use the system prompt of the conversation's start.
            initialize["systemPromptSnapshot"] = False
        if self.job.tools:
            initialize["sdkMcpServers"] = [TOOL_SERVER]
        if self.job.instructions:
            initialize["appendSystemPrompt"] = setup.appended_prompt(self.job)
        if self.job.schema:
            initialize["jsonSchema"] = json.loads(self.job.schema)
            initialize["jsonSchema"].pop("$schema", None)  # The CLI knows only one draft's name.
        hello = yield initialize
        self.version = hello.get("claude_code_version", self.version)
        self.commands = {
            one["name"]: CliCommand(
                one["description"].removesuffix(one.get("descriptionEnding", ""))
            )
            for one in hello.get("commands", ())
            if one["name"] in SAFE_COMMANDS or ("source" in one and not one.get("builtin"))
        }
        if "commands" in hello and "claude_code_version" not in hello:
            self.version = (yield {"subtype": "get_binary_version"}).get("version", self.version)
        if mode := hello.get("current_permission_mode"):
            settings = yield {"subtype": "get_settings"}
            self.events += setup.broken_settings(settings, self.job.cwd)
            files, resumed = settings.get("effective") or {}, self.resume is not None
            if problem := setup.own_sandbox_problem(files.get("sandbox") or {}, self.sandbox):
                self.events.append(StartRefused(problem, permanent=True))
            for request in self._resume_settings.corrections(mode, files, resumed=resumed):
                _ = yield request

    def _response(self, response: Row) -> Iterator[DriverEvent]:
        id, body = response["request_id"], response.get("response") or {}
        if id == STARTUP_REQUEST:
            subtype = self._startup_request["subtype"]
            if response.get("subtype") == "error" and not subtype.startswith("get_"):
                yield StartRefused(f"{subtype} failed: {response.get('error')}")
                return
            try:
                self._startup_request = self._startup.send(body)
                self._request(STARTUP_REQUEST, self._startup_request)
            except StopIteration:
                self._opened = True
                config = setup.config_dir(self.job.env)
                pattern = setup.transcript_pattern(config, self._conversation)
                yield ConversationOpened(self._conversation, pattern)
        elif id.startswith(CANCEL_REQUEST) and body.get("cancelled"):
            yield from self._turn.steer_cancelled(id.removeprefix(CANCEL_REQUEST))

    def _system(self, event: Row) -> Iterator[DriverEvent]:
        match event:
            case {"subtype": "init"}:
                self._turn.messages = ClaudeMessages()
                yield TurnStarted()
                yield from self._check_servers(event.get("mcp_servers") or [])
            case {"subtype": "background_tasks_changed"}:
                self._task_count = len(event["tasks"])
                yield self._background_work()
            case {"subtype": "status", "permissionMode": str(mode)}:
                self._resume_settings.mode_changed(mode)
            case {"subtype": "status", "status": "compacting"}:
                self.finishing = True
                if self._turn.compacts:  # The CLI sends `init` only after the compaction.
                    yield TurnStarted()
            case {"subtype": "status", "compact_result": "failed"}:
                self._turn.compaction_error = str(event.get("compact_error"))
            case {"subtype": "hook_started", "hook_event": "PermissionRequest"}:
                pass  # This hook races the approver, and is left running for nothing if it loses.
            case {"subtype": "hook_started"}:
                self._running_hooks.add(event["hook_id"])
                self.finishing = True
            case {"subtype": "hook_response", "hook_id": id} if id in self._async_hooks:
                self._async_hooks.remove(id)
                yield self._background_work()
            case {"subtype": "hook_response"}:
                self._running_hooks.discard(event["hook_id"])
                self.finishing = bool(self._running_hooks)
                if event.get("outcome") == "error" and (code := event.get("exit_code")) != 2:
                    hook = f"a {event['hook_event']} hook failed with exit code {code}"
                    yield Log(f"{hook}, and so blocked nothing")
            case {"subtype": "api_retry"}:
                self.finishing = True
                status = event.get("error_status")
                cause = f"HTTP {status} ({event.get('error')})" if status else "no response"
                tries = f"retry {event.get('attempt')} of {event.get('max_retries')}"
                yield retrying(f"{cause}, {tries}", delay_ms := event.get("retry_delay_ms"))
                self._turn.rate_limit_delay_s = (delay_ms or 0) / 1000 if status == 429 else 0
            case {"prompt_submit_outcome": outcome}:
                self._turn.hook_reason = outcome.get("reason") or ""

    def _context_limit(self, by_model: Row) -> object:
        """A model's key may differ from its name in a message, as by a suffix such as `[1m]`."""
        own = [usage for name, usage in by_model.items() if name.startswith(str(self.model))]
        return (own or [*by_model.values()])[0]["contextWindow"]

    def _background_work(self) -> BackgroundTasks:
        return BackgroundTasks(self._task_count + len(self._async_hooks))

    def _check_servers(self, servers: list[Row]) -> Iterator[Log]:
        """The CLI goes on in silence without an MCP server that it can't use."""
        for server in servers:
            name, status = server["name"], server["status"]
            if status in ("failed", "needs-auth") and name not in self._failed_servers:
                self._failed_servers.add(name)
                yield Log(f"the model lacks the tools of the MCP server {name!r} ({status})")

    def _stream(self, event: Row) -> Iterator[DriverEvent]:
        match event:
            case {"type": "message_start"}:
                self.finishing = False
                self._resume_settings.model_answered()
                if self._turn.messages.began():
                    yield Streamed("reset")
                if message := event.get("message"):
                    usage = read_usage(message.get("usage") or {})
                    self.model = message.get("model")
                    self._input_tokens = usage.input_tokens + usage.cached_tokens
            case {"type": "message_delta"}:
                self._turn.messages.stopped(event["delta"].get("stop_reason"))
                self.answered_row = "".join(self._turn.messages.answer_ids[-1:]) or None
                # Some providers count the input only now.
                usage = read_usage(event.get("usage") or {})
                input_tokens = max(self._input_tokens, usage.input_tokens + usage.cached_tokens)
                self.context_tokens = input_tokens + usage.output_tokens
            case {"delta": {"type": "text_delta", "text": str(text)}}:
                yield Streamed("text", text)

    def _for_tools(self, id: str, message: Row) -> Iterator[McpMessage]:
        def respond(response: Row) -> None:
            self._respond(id, subtype="success", response={"mcp_response": response})

        yield McpMessage(message, respond)
        if "id" not in message:  # The CLI waits for an answer even to a notification.
            respond({"jsonrpc": "2.0", "id": 0, "result": {}})

    def _ask(self, id: str, request: Row) -> DriverEvent:
        pending = None
        with suppress(*SHAPE_ERRORS):  # The CLI must get some answer.
            pending = read_request(id, request)
        if pending is None:
            self._respond(id, subtype="error", error="Not supported.")
            return Log(f"refused the CLI's request {request.get('subtype')!r}")
        self._pending[id] = pending
        return pending.asked

    def _write_prompt(self, prompt: Prompt) -> None:
        blocks: list[Row] = [
            {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}
            for kind, data in self.inline_images(prompt)
        ]
        if prompt.command:  # The CLI takes the last block for the command.
            texts = filter(
                None,
                [prompt.text.replace("@", "@\u2060"), f"/{prompt.command} {prompt.args}".rstrip()],
            )
            self._write_user(prompt.key, blocks + [{"type": "text", "text": one} for one in texts])
            return
        content = [*blocks, {"type": "text", "text": prompt.text}] if blocks else prompt.text
        # Without `client_composed`, `/x` is a command and `@path` inlines any file.
        self._write_user(prompt.key, content, client_composed=True)

    def _write_user(self, key: str, content: object, **fields: object) -> None:
        message = {"role": "user", "content": content}
        self.outgoing.append({"type": "user", "uuid": key, **fields, "message": message})

    def _request(self, id: str, request: Row) -> None:
        self.outgoing.append({"type": "control_request", "request_id": id, "request": request})

    def _respond(self, id: str, **fields: object) -> None:
        self.outgoing.append({"type": "control_response", "response": {"request_id": id} | fields})
