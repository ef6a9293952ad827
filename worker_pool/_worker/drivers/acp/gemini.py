"""Gemini CLI's quirks."""

from bridge.files import read_small
from bridge.tail import Row
from bridge.turns import TurnFailure
from worker_pool._agents.gemini import FINISH_FILE
from worker_pool._records import replace
from worker_pool._worker.drivers.acp.driver import AcpDriver
from worker_pool._worker.drivers.acp.endings import AcpStop
from worker_pool._worker.drivers.acp.opening import SessionOpener
from worker_pool._worker.drivers.acp.recorder import Events, RecordedTurn, TurnRecorder
from worker_pool._worker.drivers.base import retrying
from worker_pool._worker.drivers.rpc import error_text

NO_SUCH_SESSION = ("Invalid session identifier", "No previous sessions found")
CONTEXT_FULL = TurnFailure("rejected", "the conversation is too long for the model")


class GeminiOpener(SessionOpener):
    asks_for_model = False

    def means_no_such_session(self, error: Row) -> bool:
        return any(phrase in error_text(error) for phrase in NO_SUCH_SESSION)


class GeminiRecorder(TurnRecorder):
    finish_file: str | None = None

    def take_notification(self, method: str, params: Row) -> Events:
        match params:
            case {"update": {"sessionUpdate": "agent_thought_chunk", "_meta": {"retry": True}}}:
                yield from self.discard_text()
                yield retrying("the model's answer broke off", delay_ms=0)
            case _:
                yield from super().take_notification(method, params)

    def take_response(self, response: Row, turn: RecordedTurn) -> Events:
        """The output's count leaves out thinking, and `max_tokens` means that the input is full."""
        match response:
            case {"result": {"stopReason": "max_tokens"}} if not turn.parsed.pieces:
                return self.end(AcpStop("failed", CONTEXT_FULL), turn)
            case {"result": {"usage": {"thoughtTokens": int(thinking)} as usage}}:
                usage["outputTokens"] += thinking
        return super().take_response(response, turn)

    def end(self, end: AcpStop, turn: RecordedTurn) -> Events:
        is_finished = end.stop == "finished"
        if is_finished and self.finish_file and b"MAX_TOKENS" in read_small(self.finish_file):
            end = replace(end, stop="truncated")
        return super().end(end, turn)


class GeminiDriver(AcpDriver):
    opener_type = GeminiOpener
    recorder_type = GeminiRecorder
    model_flags = ("--model", "-m")
    reads_instructions = True

    def command_line(self, command: list[str]) -> list[str]:
        """Gemini CLI's tools refuse a path outside the folders that it was started with."""
        readable = ["--include-directories", self.job.files_dir] if self.job.files_dir else []
        return [*command, *self.job.args, *readable, "--acp"]

    def session_opened(self, recorder: TurnRecorder) -> None:
        assert isinstance(recorder, GeminiRecorder)
        recorder.finish_file = f"{self.job.env['HOME']}/{FINISH_FILE}"

    def complete_call(self, call: Row) -> Row:
        """Gemini CLI gives a shell command only as the call's title."""
        if call.get("kind") == "execute":
            return {"rawInput": {"command": call["title"]}} | call
        return call
