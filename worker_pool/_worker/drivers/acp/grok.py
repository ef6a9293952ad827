"""Grok's quirks. Its extensions to ACP also report retries, background tasks and their turns."""

import os
import re
from collections.abc import Callable

from bridge.tail import Row
from bridge.turns import TokenUsage
from worker_pool._agents.kind import INSTRUCTIONS
from worker_pool._ipc.protocol import ApprovalAnswer, Prompt, QuestionAsked
from worker_pool._records import replace
from worker_pool._worker.drivers.acp.driver import ZERO_WIDTH_SPACE, AcpDriver
from worker_pool._worker.drivers.acp.endings import AcpStop, read_error, read_result, read_usage
from worker_pool._worker.drivers.acp.grok_history import GrokHistory
from worker_pool._worker.drivers.acp.opening import OpeningResult, SessionOpener
from worker_pool._worker.drivers.acp.permissions import PendingRequest, approval_id
from worker_pool._worker.drivers.acp.recorder import Events, RecordedTurn, TurnRecorder
from worker_pool._worker.drivers.base import (
    BackgroundTasks,
    instructions_checksum,
    retry_cause,
    retrying,
)
from worker_pool._worker.drivers.decisions import approval
from worker_pool._worker.drivers.programs import first_flag
from worker_pool._worker.drivers.rpc import error_text
from worker_pool._worker.drivers.strict_schema import output_schema

FIRST_WORD = re.compile(r"\w+|\S")
MENTION = re.compile(rf"(?<![A-Za-z0-9])@(?=({FIRST_WORD.pattern}))")
PATH_STARTS = {*"/.~!\"'`"}
MAX_DEFERRED = 10_000
DECLINED = {"outcome": "cancelled"}


class GrokOpener(SessionOpener):
    asks_for_model = False

    @property
    def version(self) -> str | None:
        return (self.agent.get("_meta") or {}).get("agentVersion") or super().version

    @property
    def takes_images(self) -> bool:
        """Grok's capabilities say that it takes no images, but it gives them to the model."""
        return True

    def means_no_such_session(self, error: Row) -> bool:
        """Grok files sessions by working folder, so it also says this if the folder has changed."""
        data = error.get("data")
        return isinstance(data, dict) and data.get("code") == "FS_NOT_FOUND"

    def apply_current_settings(self, resumed: Row) -> OpeningResult:
        """A resumed session keeps its model, whatever `--model` or config.toml now say."""
        wanted = ((self.agent.get("_meta") or {}).get("modelState") or {}).get("currentModelId")
        kept = (resumed.get("models") or {}).get("currentModelId")
        return self.set_options({"model": wanted} if wanted and kept and wanted != kept else {})


class GrokRecorder(TurnRecorder):
    """Grok runs one turn at a time from a queue, which holds our prompts and its tasks' reports."""

    marks_own_turns = True

    def __init__(self, session_id: str, append: Callable[[Row], None]) -> None:
        super().__init__(session_id, append)
        self._running_id: str | None = None
        self._queued_prompt: Row | None = None
        """The row of our prompt, while an unprompted turn runs ahead of it."""
        self._deferred: list[tuple[str, Row]] = []
        """The next turn's notifications, if they overtook the response to our prompt."""
        self._running_tasks = 0
        self._timers: set[str] = set()
        self._subagents: dict[str, str] = {}
        """For each subagent that is running, the id of the turn that began it."""
        self._late_usage: TokenUsage | None = None
        """The tokens of subagents that outlived their turns. Grok adds them to no turn's."""

    def take(self, message: Row) -> Events:
        match message:
            case {
                "params": {"sessionId": id, "update": {"sessionUpdate": "turn_completed"} as end}
            }:
                began_by, turn = self._subagents.get(id), self.turn
                is_late = began_by and not (turn and turn.parsed.id == began_by)
                if is_late and (usage := read_usage(end.get("usage"))):
                    self._late_usage = usage + (self._late_usage or TokenUsage())
        return super().take(message)

    def end(self, end: AcpStop, turn: RecordedTurn) -> Events:
        if late := self._late_usage:
            end, self._late_usage = replace(end, usage=late + (end.usage or TokenUsage())), None
        return super().end(end, turn)

    def message_id(self, params: Row) -> object:
        return (params.get("_meta") or {}).get("streamStartMs")

    def take_response(self, response: Row, turn: RecordedTurn) -> Events:
        error, result = response.get("error"), response.get("result") or {}
        if not error:
            usage = (result.get("_meta") or {}).get("usage")
            end = read_result(result | {"usage": usage}, has_text=bool(turn.parsed.pieces))
        elif "no_visible_content" in error_text(error):
            end = AcpStop("finished")
        elif _is_truncation(error.get("data")):
            end = AcpStop("truncated")
        else:
            end = read_error(error)
        yield from self.end(end, turn)
        deferred, self._deferred = self._deferred, []
        for method, params in deferred:
            yield from self.take_notification(method, params)

    def take_notification(self, method: str, params: Row) -> Events:
        if 0 < len(self._deferred) < MAX_DEFERRED:
            self._deferred.append((method, params))
            return
        match params:
            case {"runningPromptId": str(id)} if id != self._running_id:
                yield from self._start_running(id, (method, params))
            case {"update": {"sessionUpdate": "retry_state", "type": "retrying"} as retry}:
                yield from self.discard_text()
                yield retrying(retry_cause(str(retry.get("reason", ""))))
            case {"update": {"sessionUpdate": "background_tasks", "tasks": tasks}}:
                self._running_tasks = sum(task["status"] == "running" for task in tasks)
                yield self._background_work
            case {"update": {"sessionUpdate": "scheduled_task_created", "task_id": str(id)}}:
                self._timers.add(id)
                yield self._background_work
            case {"update": {"sessionUpdate": "scheduled_task_deleted", "task_id": str(id)}}:
                self._timers.discard(id)
                yield self._background_work
            case {
                "update": {"sessionUpdate": "subagent_spawned", "child_session_id": id} as update
            }:
                self._subagents[id] = update.get("parent_prompt_id")
                yield self._background_work
            case {"update": {"sessionUpdate": "subagent_finished", "child_session_id": id}}:
                self._subagents.pop(id, None)
                yield self._background_work
            case {"update": {"sessionUpdate": "turn_completed"} as update}:
                yield from self._end_unprompted(update)
            case _:
                yield from super().take_notification(method, params)

    @property
    def _background_work(self) -> BackgroundTasks:
        """A timer counts, because it can't fire once the session is suspended."""
        return BackgroundTasks(self._running_tasks + len(self._timers) + len(self._subagents))

    def _start_running(self, id: str, notification: tuple[str, Row]) -> Events:
        turn = self.turn
        if turn and turn.prompt_row and turn.parsed.id == self._running_id:
            self._deferred.append(notification)
            return
        self._running_id = id
        if not turn or (turn.prompt_row and turn.parsed.id != id):
            self._queued_prompt = turn.prompt_row if turn else None
            yield from self.begin_unprompted(id)

    def _end_unprompted(self, update: Row) -> Events:
        turn = self.turn
        if not turn or turn.prompt_row or turn.parsed.id != update.get("prompt_id"):
            return
        reason = "max_tokens" if _is_truncation(update) else update.get("stop_reason")
        result = {"stopReason": reason, "usage": update.get("usage")}
        yield from self.end(read_result(result, has_text=False), turn)
        if row := self._queued_prompt:
            self._queued_prompt = None
            yield from self.begin(row)


class GrokDriver(AcpDriver):
    opener_type = GrokOpener
    recorder_type = GrokRecorder
    history_type = GrokHistory
    compact_command = "/compact"
    model_flags = ("--model", "-m")
    reads_instructions = has_safe_commands = True

    def may_run(self, command: Row) -> bool:
        is_skill = "scope" in (command.get("_meta") or ())
        return is_skill or command["name"] == "session-info"

    def command_line(self, command: list[str]) -> list[str]:
        """With a leader, the turns would run in a shared process that no worker owns."""
        args = self.job.args
        if self.job.instructions:
            if first_flag(args, ["--agent-profile"]):
                raise ValueError("Grok takes one profile: remove --agent-profile, or instructions")
            args = [*args, "--agent-profile", f"{self.job.env['HOME']}/{INSTRUCTIONS}"]
        return [*command, "agent", *args, "--no-leader", "stdio"]

    def as_plain_text(self, text: str) -> str:
        """Grok replaces `@path` with that file. An `@name` that can't be a path is left alone."""
        if "@" in text:
            names = os.listdir(self.job.cwd)
            starts = PATH_STARTS.union(*(FIRST_WORD.findall(n.casefold())[:1] for n in names))
            text = MENTION.sub(
                lambda at: "@" + ZERO_WIDTH_SPACE if at[1].casefold() in starts else "@", text
            )
        return super().as_plain_text(text)

    def session_opened(self, recorder: TurnRecorder) -> None:
        self.settings["instructions"] = instructions_checksum(self.job.instructions)

    def prompt_extras(self, prompt: Prompt) -> Row:
        return {"_meta": {"promptId": prompt.key} | output_schema(prompt.schema)}

    def parse(self, event: Row) -> Events:
        match event.get("params"):
            case {"sessionId": self._session_id, "_meta": {"totalTokens": tokens}}:
                self.context_tokens = tokens
        return super().parse(event)

    def denial_extras(self, reason: str | None) -> Row:
        """Grok cancels the turn after a denial, unless a message for the model comes with it."""
        message = self.as_plain_text(reason or "The user did not allow this tool call.")
        return {"_meta": {"followup_message": message}}

    def question(self, request: Row) -> PendingRequest | None:
        if request["method"] == "_x.ai/exit_plan_mode":
            plan = {"plan": request["params"].get("planContent") or ""}
            asked = approval(approval_id(request["id"]), "exit_plan_mode", plan, subject=None)
            return PendingRequest(request["id"], asked, _judge_plan, DECLINED)
        if request["method"] != "_x.ai/ask_user_question":
            return None
        id, items = request["id"], request["params"]["questions"]
        questions = [
            QuestionAsked(
                str(item["question"]),
                [str(option["label"]) for option in item["options"]],
                bool(item.get("multiSelect")),
            )
            for item in items
        ]
        tool, arguments = "ask_user_question", {"questions": items}
        asked = approval(approval_id(id), tool, arguments, subject=None, questions=questions)
        return PendingRequest(id, asked, _answer_questions, DECLINED)


def _is_truncation(details: object) -> bool:
    """Grok reports an answer that stopped at the token limit as an error."""
    return isinstance(details, dict) and details.get("error_kind") == "max_tokens_truncation"


def _judge_plan(answer: ApprovalAnswer) -> Row:
    return {"outcome": "approved"} if answer.allow else DECLINED | {"feedback": answer.reason}


def _answer_questions(answer: ApprovalAnswer) -> Row:
    is_answered = answer.allow and answer.answers
    return {"outcome": "accepted", "answers": answer.answers} if is_answered else DECLINED
