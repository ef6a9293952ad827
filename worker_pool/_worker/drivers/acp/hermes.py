"""Hermes's quirks. It reports a failed turn, and a failed load, as if each had worked."""

import math
import os
import time

from bridge.errors import classify
from bridge.tail import SHAPE_ERRORS, Row
from bridge.turns import TokenUsage
from worker_pool._records import replace
from worker_pool._worker.drivers.acp.driver import AcpDriver
from worker_pool._worker.drivers.acp.endings import AcpStop, read_result
from worker_pool._worker.drivers.acp.hermes_history import HermesHistory
from worker_pool._worker.drivers.acp.hermes_tasks import HermesTasks
from worker_pool._worker.drivers.acp.opening import SessionOpener
from worker_pool._worker.drivers.acp.recorder import Events, RecordedTurn, TurnRecorder
from worker_pool._worker.drivers.base import BackgroundTasks, EndEvent
from worker_pool._worker.drivers.programs import first_flag
from worker_pool._worker.drivers.rpc import ERROR_CHARS, is_response

NO_REPLY = "⚠️ No reply: "
EMPTY_ANSWER = NO_REPLY + "the model returned empty content"
TASKS_POLL_S = 0.5
HINT = "HERMES_ENVIRONMENT_HINT"
STUCK = "Queued for the next turn."
COMPACTION_FAILURES = ("Compression failed", "Context compression")
IGNORED_FLAGS = {
    *("-m", "--model", "--provider", "-t", "--toolsets", "-s", "--skills"),
    *("-r", "--resume", "-c", "--continue", "-w", "--worktree"),
}


class HermesOpener(SessionOpener):
    max_listed = 1000
    asks_for_model = False

    @property
    def resume_method(self) -> str:
        """Asked to resume a session that it can't find, Hermes makes a new one without a word."""
        return "session/load"

    def resume_error(self, response: Row) -> Row | None:
        if response.get("error") or response.get("result"):
            return super().resume_error(response)
        return {"message": "Hermes could not load the conversation"}


class HermesRecorder(TurnRecorder):
    def take_response(self, response: Row, turn: RecordedTurn) -> Events:
        if not (result := response.get("result")):
            yield from super().take_response(response, turn)
            return
        end = read_result(result, has_text=bool(turn.parsed.pieces))
        # Hermes sends a notice of its own as one chunk, and only if the model has sent nothing.
        is_notice = len(turn.parsed.pieces) == 1 and not turn.called_tool
        notice = turn.parsed.pieces[0][:ERROR_CHARS] if is_notice else ""
        if end.stop == "finished" and notice.startswith(EMPTY_ANSWER):
            yield from self.discard_text()
        elif end.stop == "finished" and not end.usage and self._gave_up_continuing(turn):
            end = AcpStop("truncated")
        elif end.stop == "finished" and _has_failed(end, turn, notice):
            failure = classify(notice or "Hermes gave up on the turn, and did not say why")
            end = AcpStop("failed", failure, end.usage, notice.startswith(STUCK))
        usage = end.usage and self._own_share(end.usage + self.subagents_usage())
        yield from self.end(replace(end, usage=usage), turn)

    def end(self, end: AcpStop, turn: RecordedTurn) -> Events:
        """After a cancel, Hermes may stop its next turn too, or break that turn's stream."""
        return super().end(replace(end, needs_restart=end.needs_restart or turn.cancelled), turn)

    def subagents_usage(self) -> TokenUsage:
        history = self.history
        return history.subagents_usage() if isinstance(history, HermesHistory) else TokenUsage()

    def _gave_up_continuing(self, turn: RecordedTurn) -> bool:
        history = None if turn.parsed.tentative else self.history
        return isinstance(history, HermesHistory) and history.ends_at_token_limit()

    def _own_share(self, totals: TokenUsage) -> TokenUsage:
        """Hermes reports the tokens that its process has used so far, and stores its subagents'."""
        before, self.totals = self.totals, replace(totals, cost_usd=self.totals.cost_usd)
        if totals.output_tokens < before.output_tokens:
            return totals
        return TokenUsage(
            totals.input_tokens - before.input_tokens,
            totals.output_tokens - before.output_tokens,
            totals.cached_tokens - before.cached_tokens,
        )


def _has_failed(end: AcpStop, turn: RecordedTurn, notice: str) -> bool:
    """A failed turn reports no usage, which tells it from an answer that quotes an error."""
    if turn.prompt_row and "command" in turn.prompt_row:
        return notice.startswith("Error executing")
    if turn.parsed.tentative:
        return notice.startswith(COMPACTION_FAILURES)
    return end.usage is None or notice.startswith(NO_REPLY)


class HermesDriver(AcpDriver):
    opener_type = HermesOpener
    recorder_type = HermesRecorder
    history_type = HermesHistory
    compact_command = "/compact"
    waits_for_answer_s = 60
    waits_for_tool_s = 300
    lacks_mcp = "it can't take the host's tools: install it as hermes-agent[acp,mcp]"
    reads_instructions = has_safe_commands = True
    _compacted: Row | None = None
    """The response to a compaction, which is held back until the result is saved."""
    _tasks: HermesTasks | None = None

    def may_run(self, command: Row) -> bool:
        return command["name"] in ("context", "tools", "version")

    def command_line(self, command: list[str]) -> list[str]:
        if flag := first_flag(self.job.args, IGNORED_FLAGS):
            raise ValueError(
                f"`hermes acp` ignores {flag}: use `model`, config.yaml or a --profile"
            )
        if self.job.instructions and self.job.env.get(HINT):
            raise ValueError(f"{HINT} would hide the instructions: move its text into them")
        return [*command, *self.job.args, "acp"]

    def session_opened(self, recorder: TurnRecorder) -> None:
        assert isinstance(recorder, HermesRecorder)
        recorder.totals += recorder.subagents_usage()
        self._tasks = HermesTasks(recorder.history) if recorder.history else None

    def turn_ended(self, end: EndEvent) -> Events:
        if self._tasks:
            # A process that is to be replaced must get no report, and the next one will.
            count = 0 if end.needs_restart else self._tasks.refresh()
            self.tick_at = time.monotonic() + TASKS_POLL_S if count else math.inf
            yield BackgroundTasks(count)

    def tick(self) -> None:
        """Between turns, give the model its tasks' results, in a turn that no prompt began."""
        tasks, recorder = self._tasks, self._recorder
        if not (tasks and recorder) or recorder.turn:
            super().tick()
            return
        self.events.append(BackgroundTasks(count := tasks.refresh()))
        if tasks.reports:
            blocks = [{"type": "text", "text": "\n\n".join(tasks.reports.values())}]
            id = self._rpc.call("session/prompt", sessionId=self._session_id, prompt=blocks)
            self.events += recorder.begin_unprompted(os.urandom(16).hex(), request=id)
            tasks.mark_reported()
        elif count:
            self.tick_at = time.monotonic() + TASKS_POLL_S

    def record(self, message: Row, recorder: TurnRecorder) -> Events:
        """Hermes compacts only in its memory, but saves a fork, whose messages the pool takes."""
        turn, history = recorder.turn, recorder.history
        is_compacting = turn and turn.parsed.tentative and isinstance(history, HermesHistory)
        if not (is_compacting and is_response(message, self._rpc.last_id)):
            return super().record(message, recorder)
        if self._compacted is None and "result" in message:
            self._compacted = message
            self._rpc.call("session/fork", sessionId=self._session_id, **self._opener.setup)
            return iter(())
        response, self._compacted = self._compacted or message, None
        assert isinstance(history, HermesHistory)
        try:
            if "result" in response:
                history.take_messages_of(message["result"]["sessionId"])
        except (OSError, *SHAPE_ERRORS):
            response = {"id": response["id"], "error": "the compaction could not be saved"}
        return super().record(response, recorder)
