"""OpenCode's quirks."""

import json
import os
from datetime import datetime

from bridge.errors import classify
from bridge.formats.base import tokens
from bridge.tail import Row, parse_row
from bridge.turns import TokenUsage
from worker_pool._agents.kind import INSTRUCTIONS
from worker_pool._records import replace
from worker_pool._worker.drivers.acp.driver import AcpDriver
from worker_pool._worker.drivers.acp.endings import AcpStop
from worker_pool._worker.drivers.acp.opencode_history import OpenCodeHistory
from worker_pool._worker.drivers.acp.opening import OpeningResult, SessionOpener
from worker_pool._worker.drivers.acp.recorder import Events, RecordedTurn, TurnRecorder


class OpenCodeOpener(SessionOpener):
    max_listed = 100

    def apply_current_settings(self, resumed: Row) -> OpeningResult:
        """A resumed session keeps its model and its agent, so copy them from a throwaway one."""

        def compare(response: Row) -> OpeningResult:
            if response.get("error"):
                return self.set_options({}, response)
            new = self.find_history(response["result"]["sessionId"])
            if isinstance(new, OpenCodeHistory):
                new.remove_if_empty()
            kept, wanted = _options(resumed), _options(response["result"])
            wanted |= {"model": self._job.model} if self._job.model else {}
            return self.set_options({} if kept == wanted else wanted)

        self.call(compare, "session/new", **self.setup)
        return None


class OpenCodeRecorder(TurnRecorder):
    _last_message: tuple[object, bool] = None, False
    """The id of the last message with text, and whether that message is a summary."""

    def take_notification(self, method: str, params: Row) -> Events:
        """OpenCode streams a compaction's summary as if it were an answer."""
        match params:
            case {"update": {"sessionUpdate": "agent_message_chunk", "messageId": id}}:
                if id != self._last_message[0] and isinstance(self.history, OpenCodeHistory):
                    self._last_message = id, self.history.is_summary(id)
                if self._last_message == (id, True):
                    yield from self.begin_message(id)
                    return
        yield from super().take_notification(method, params)

    def begin_message(self, message_id: object) -> Events:
        if self.turn and message_id not in (None, self.turn.message_id):
            yield from self._drop_false_start(self.turn)
        yield from super().begin_message(message_id)

    def end(self, end: AcpStop, turn: RecordedTurn) -> Events:
        """The response has only the last message's tokens, no HTTP status and no token limit."""
        yield from self._drop_false_start(turn)
        began_ms = datetime.fromisoformat(turn.parsed.began_at).timestamp() * 1000
        history = self.history
        messages = history.messages_since(began_ms) if isinstance(history, OpenCodeHistory) else []
        if messages:
            end = replace(end, usage=_total_usage(messages))
        match messages[-1:]:
            case [{"finish": "length"}] if end.stop == "finished":
                end = replace(end, stop="truncated")
            case [{"error": {"data": {"statusCode": int(status)}}}] if end.failure:
                failure = classify(end.failure.message, status)
                end = replace(end, failure=failure, needs_restart=False)
        yield from super().end(end, turn)

    def _drop_false_start(self, turn: RecordedTurn) -> Events:
        """OpenCode streams each attempt at a message under one id, and saves only the last."""
        streamed = "".join(turn.parsed.pieces)
        if streamed and isinstance(self.history, OpenCodeHistory):
            saved = self.history.text_after_retry(turn.message_id)
            if saved is not None and streamed != saved and streamed.endswith(saved):
                yield from self.discard_text()
                yield from self._text(saved, None)


class OpenCodeDriver(AcpDriver):
    opener_type = OpenCodeOpener
    recorder_type = OpenCodeRecorder
    history_type = OpenCodeHistory
    compact_command = "/compact"
    reads_instructions = has_safe_commands = True

    def may_run(self, command: Row) -> bool:
        """All the others are prompts, and `init` is one that writes the project's rules."""
        return command["name"] not in ("compact", "init")

    def command_line(self, command: list[str]) -> list[str]:
        return [*command, "acp", *self.job.args]

    def environment(self) -> dict[str, str]:
        env = dict(self.job.env)
        # OpenCode also listens on a loopback port, which any user of the machine can reach.
        env["OPENCODE_SERVER_PASSWORD"] = os.urandom(24).hex()
        if self.job.files_dir:
            readable = {f"{self.job.files_dir}/*": "allow"}
            _add_default(env, "OPENCODE_PERMISSION", "external_directory", readable)
        # Without this setting, a denied tool call ends the turn with no answer.
        goes_on = {"continue_loop_on_deny": True}
        _add_default(env, "OPENCODE_CONFIG_CONTENT", "experimental", goes_on)
        config = parse_row(os.fsencode(env["OPENCODE_CONFIG_CONTENT"]))
        if self.job.instructions and config is not None:
            files = [*config.get("instructions", ()), f"{env['HOME']}/{INSTRUCTIONS}"]
            env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config | {"instructions": files})
        return env


def _add_default(env: dict[str, str], variable: str, section: str, default: Row) -> None:
    """Add to a section of the JSON in this variable. A value in any other shape is left alone."""
    config = parse_row(os.fsencode(env.get(variable) or "{}"))
    if config is not None and isinstance(given := config.get(section, {}), dict):
        added = {key: value for key, value in default.items() if key not in given}
        env[variable] = json.dumps(config | {section: given | added})


def _options(session: Row) -> Row:
    return {option["id"]: option["currentValue"] for option in session.get("configOptions") or ()}


def _total_usage(messages: list[Row]) -> TokenUsage:
    read = written = cached = 0
    for message in messages:
        counts = message.get("tokens") or {}
        cache = counts.get("cache") or {}
        read += tokens(counts, "input") + tokens(cache, "write")
        written += tokens(counts, "output") + tokens(counts, "reasoning")
        cached += tokens(cache, "read")
    return TokenUsage(read, written, cached)
