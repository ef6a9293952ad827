"""Drives `codex app-server`, which speaks JSON-RPC with one message to a line."""

import json
from collections.abc import Iterator

from bridge.formats.codex import ANSWER_TO, read_failure
from bridge.tail import SHAPE_ERRORS, Row
from bridge.turns import Outcome, well_formed
from worker_pool._ipc.protocol import (
    ApprovalAnswer,
    ApprovalWithdrawn,
    Aside,
    Bookmark,
    Log,
    Prompt,
    RunCli,
)
from worker_pool._records import replace
from worker_pool._worker.drivers.base import (
    TOOL_SERVER,
    BackgroundTasks,
    CliCommand,
    Driver,
    DriverEvent,
    EndEvent,
    SteerDropped,
    TurnStarted,
    command_text,
    one_line,
    relay_command,
)
from worker_pool._worker.drivers.codex import index
from worker_pool._worker.drivers.codex.approvals import read_request
from worker_pool._worker.drivers.codex.calls import LabelledCalls, label_of
from worker_pool._worker.drivers.codex.command import config_arguments, native_binary
from worker_pool._worker.drivers.codex.items import developer_message, user_input
from worker_pool._worker.drivers.codex.opening import ThreadOpener, refuse_own_sandbox
from worker_pool._worker.drivers.codex.questions import answer_text, read_questions
from worker_pool._worker.drivers.codex.subagents import SubagentsUsage
from worker_pool._worker.drivers.codex.turn import CodexTurn
from worker_pool._worker.drivers.decisions import PendingDecision, denial_text
from worker_pool._worker.drivers.programs import own_arguments
from worker_pool._worker.drivers.rpc import METHOD_NOT_FOUND
from worker_pool._worker.drivers.strict_schema import output_schema

HARMLESS_WARNING = "will use the bundled bubblewrap"


class CodexDriver(Driver):
    model_flags = ("--model", "-m")

    def __init__(self, job: RunCli, resume: Bookmark | None) -> None:
        super().__init__(job, resume)
        self._calls = LabelledCalls(self.outgoing)
        self._opener = ThreadOpener(self._calls, job.cwd, resume, self.settings)
        self._opener.instructions = job.instructions
        self._turn = CodexTurn()
        self._key: str | None = None
        self._keyed_turn_id: str | None = None
        """The turn that `_key` belongs to. A goal makes Codex start turns by itself at any time."""
        self._compacting = False
        self._last_unprompted: tuple[str, EndEvent] | None = None
        self._background: set[str] = set()
        """The ids of the subagents that are working, and of the commands that outlived a turn."""
        self._subagents_usage = SubagentsUsage(self.settings)
        self._questions: dict[str, Aside] = {}
        """The questions that the turn goes on without, each as the message to post if need be."""
        self._approvals: dict[str, tuple[Row, PendingDecision]] = {}
        self._items: dict[str, Row] = {}
        """Each running patch or MCP call by its id. A request to approve one omits its details."""

    def launch(self, command: list[str]) -> tuple[list[str], dict[str, str]]:
        args = own_arguments("codex", command, self.job.args)
        # The operator's settings may name one folder for these, which every session would share.
        home = json.dumps(self.job.env["CODEX_HOME"], ensure_ascii=False)
        overrides = [*config_arguments(args), "-c", f"sqlite_home={home}"]
        if self.job.tools:
            overrides += self._tool_server()
        self._opener.begin(args)
        index.start_began(self.job.folder)
        program = [native_binary(command[0]), *command[1:]]
        return [*program, *self.job.args, *overrides, "app-server"], self.job.env

    def prompt(self, prompt: Prompt) -> None:
        self._key, self._keyed_turn_id = prompt.key, None
        params: Row = {"input": self._input(prompt), "clientUserMessageId": prompt.key}
        self._call("turn/start", **params | output_schema(prompt.schema))

    def steer(self, prompt: Prompt) -> None:
        self._turn.steer_keys.append(prompt.key)
        self._call(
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
            message = developer_message(f"The user wants the next summary to focus on {quoted}.")
            self._call("thread/inject_items", label="focus", items=[message])
        self._call("thread/compact/start")

    def interrupt(self) -> None:
        self._call("turn/interrupt", turnId=self._turn.id)

    def answer(self, answer: ApprovalAnswer) -> None:
        if question := self._questions.pop(answer.id, None):
            self._answer_question(question, answer)
            return
        request, approval = self._approvals.pop(answer.id)
        if answer.reason and not answer.allow:
            # A denial has no field for a reason. An earlier steer reaches the model with it.
            reason = user_input(Prompt("", denial_text(answer.reason)))
            thread, turn = request["params"]["threadId"], request["params"].get("turnId")
            self._calls.call(
                "turn/steer", label="reason", threadId=thread, expectedTurnId=turn, input=reason
            )
        self.outgoing.append({"id": request["id"], "result": approval.result(answer)})

    def parse(self, event: Row) -> Iterator[DriverEvent]:
        method, params = event.get("method"), event.get("params") or {}
        if method is None and "error" in event:
            yield from self._error(label_of(event), str(event["error"]["message"]))
        elif method is None:
            yield from self._result(label_of(event), event["result"])
        elif "id" in event:
            self.events.append(self._request(event, method, params))
        else:
            before = len(self._background)
            yield from self._any_thread_event(method, params)
            if params.get("threadId") == self._opener.thread_id:
                yield from self._own_thread_event(method, params)
            if len(self._background) != before:
                yield BackgroundTasks(len(self._background))

    def _answer_question(self, question: Aside, answer: ApprovalAnswer) -> None:
        is_answered = answer.allow and bool(answer.answers)
        if text := answer_text(answer):
            self._call(
                "turn/steer",
                label="reason",
                expectedTurnId=self._turn.id,
                input=user_input(Prompt("", text)),
                clientUserMessageId=ANSWER_TO + question.id if is_answered else None,
            )
        if not is_answered:
            self.events.append(question)

    def _pass_on(self, item: Row, *, may_ask: bool) -> DriverEvent:
        """A question goes to the approver, and to the chat if that gives no answer."""
        is_prompted = self._key in self._turn.prompt_keys
        aside = Aside(self._key if is_prompted else None, item["id"], well_formed(item["text"]))
        if not (may_ask and item.get("questions")):
            return aside
        self._questions[aside.id] = aside
        return read_questions(item)

    def _tool_server(self) -> Iterator[str]:
        """`dynamicTools` would need no relay, but a thread keeps its first list of those."""
        program, args = relay_command(self.job)
        server = {"command": program, "args": args, "tool_timeout_sec": self.waits_for_tool_s}
        server |= {"required": True, "default_tools_approval_mode": "approve"}
        server |= {"omit_tools_from": ["deferred", "code_mode"]}  # Or the model must search.
        for key, value in server.items():
            yield f"-cmcp_servers.{TOOL_SERVER}.{key}={json.dumps(value, ensure_ascii=False)}"

    def _result(self, label: str, result: Row) -> Iterator[DriverEvent]:
        if label == "turn/start":
            self._keyed_turn_id = result["turn"]["id"]
            if self._last_unprompted and self._last_unprompted[0] == self._keyed_turn_id:
                yield replace(self._last_unprompted[1], key=self._take_key())
        elif label == "skills/list":
            skills = [one for folder in result["data"] for one in folder["skills"]]
            self.commands = {
                one["name"]: CliCommand(one.get("description"), one["path"])
                for one in reversed(skills)
                if one.get("enabled", True) and one.get("scope") != "system"
            }
        else:
            if self.sandbox == "landlock" and label in ("thread/start", "probe"):
                yield from refuse_own_sandbox(result)
            if "thread" in result:
                index.start_ended(self.job.folder)
            self.model = result.get("model", self.model)
            yield from self._opener.result(label, result)
            self.version = self._opener.user_agent

    def _error(self, label: str, message: str) -> Iterator[DriverEvent]:
        match label.partition("#"):
            case "turn/start" | "thread/compact/start", _, _:
                failure = read_failure(message, None)
                yield EndEvent(self._take_key(), failure.outcome, failure=failure)
            case "steer", _, key if key in self._turn.steer_keys:
                self._turn.steer_keys.remove(key)
                yield SteerDropped(key)
            case "skills/list", _, _:
                self.commands = {}
            case "reason", _, _:
                yield Log("Codex did not take an answer, or the reason for a denial")
            case "focus", _, _:
                yield Log("Codex did not take the focus for a compaction")
            case _:
                yield from self._opener.error(label, message)

    def _request(self, request: Row, method: str, params: Row) -> DriverEvent:
        id = str(request["id"])
        try:
            approval = read_request(id, method, params, self._items)
        except SHAPE_ERRORS:
            approval = None  # Codex would wait for ever for a request that gets no response.
        if approval:
            self._approvals[id] = request, approval
            return approval.asked
        error = {"code": METHOD_NOT_FOUND, "message": "Not supported."}
        self.outgoing.append({"id": request["id"], "error": error})
        return Log(f"refused a request of Codex that no approver can answer: {method}")

    def _any_thread_event(self, method: str, params: Row) -> Iterator[DriverEvent]:
        """Handle what matters in any thread. Each subagent runs in a thread of its own."""
        is_subagent = params.get("threadId") != self._opener.thread_id
        match method, params:
            case "serverRequest/resolved", {"requestId": id}:
                self._approvals.pop(str(id), None)
                yield ApprovalWithdrawn(str(id))
            case "mcpServer/startupStatus/updated", {"status": "failed", "name": name}:
                yield Log(f"the MCP server {name} did not start")
            case "configWarning", {"summary": str(text)} if HARMLESS_WARNING not in text:
                yield Log(f"Codex warns: {one_line(text)}")
            case "hook/completed", {"run": {"status": "failed" | "stopped" as status} as run}:
                ending = "failed" if status == "failed" else "told Codex to stop"
                yield Log(f"a {run['eventName']} hook {ending}")
            case "item/started", {"item": {"type": "fileChange" | "mcpToolCall", "id": id} as item}:
                self._items[id] = item
            case "item/completed", {"item": {"delivery": "async"} as item}:
                yield self._pass_on(item, may_ask=not is_subagent)
            case "item/completed", {"item": {"id": id}}:
                self._items.pop(id, None)
                self._background.discard(id)
            case "thread/tokenUsage/updated", {"threadId": id, "tokenUsage": usage} if is_subagent:
                self._subagents_usage.update(id, usage)
            case "thread/tokenUsage/updated", {"tokenUsage": {"last": last} as usage}:
                self.context_tokens = last.get("totalTokens")
                self.context_limit = usage.get("modelContextWindow")
            case "model/rerouted", {"toModel": model} if not is_subagent:
                self.model = model
            case "turn/started", {"threadId": id} if is_subagent:
                self._background.add(id)
            case "turn/completed" | "thread/closed", {"threadId": id} if is_subagent:
                self._background.discard(id)

    def _own_thread_event(self, method: str, params: Row) -> Iterator[DriverEvent]:
        if method == "turn/started":
            self._turn = CodexTurn(params["turn"]["id"])
            if self._compacting:
                self._keyed_turn_id, self._compacting = self._turn.id, False
            yield TurnStarted()
        elif method == "turn/completed":
            yield from self._complete_turn(params["turn"])
        else:
            yield from self._turn.read(method, params)
        self.running_tools, self.finishing = self._turn.tools, self._turn.is_retrying

    def _complete_turn(self, summary: Row) -> Iterator[DriverEvent]:
        turn, self._turn = self._turn, CodexTurn()
        questions, self._questions = self._questions, {}
        for question in questions.values():
            yield from (ApprovalWithdrawn(question.id), question)
        end = replace(turn.ending(summary), subagents_usage=self._subagents_usage.take())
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

    def _input(self, prompt: Prompt) -> list[Row]:
        if not (prompt.command and self.commands):
            return user_input(prompt)
        skill = {
            "type": "skill",
            "name": prompt.command,
            "path": self.commands[prompt.command].target,
        }
        return [skill, *user_input(replace(prompt, text=command_text(prompt)))]

    def _take_key(self) -> str | None:
        key, self._key, self._keyed_turn_id, self._compacting = self._key, None, None, False
        return key

    def _call(self, method: str, label: str = "", **params: object) -> None:
        self._calls.call(method, label, threadId=self._opener.thread_id, **params)
