"""The demo agent: Claude Code's headless protocol and transcript, with an echo for a model.

It is run as a script and imports little, so that it starts quickly. A prompt is answered with
`echo: <prompt>`, unless its last `{{verb:argument}}` asks for:

    slow:SECONDS        the echo, streamed over that time
    big:KB              that much filler, then the echo
    say:TEXT            TEXT, with JSON escapes such as \\n decoded
    think               thinking, then the echo
    cutoff              "first half, " stopped at max_tokens, then the echo
    flaky:CODE          a false start, as when a request is retried, then the echo
    empty               no answer
    status:CODE         that HTTP error
    tool:TEXT           narration and an approval, then the echo; nothing is run
    background:SECONDS  the echo, and after that time a turn that nobody asked for
    recall              the conversation's earlier prompts, one to a line
"""

import json
import os
import re
import select
import sys
import time

TYPE_CHECKING = False  # Importing typing would add a third to the start.
if TYPE_CHECKING:
    from typing import Any

    Row = dict[str, Any]

DIRECTIVE = re.compile(r"\{\{(\w+)(?::(.*?))?\}\}", re.DOTALL)
USAGE = {"input_tokens": 10, "output_tokens": 5}
SLOW_PIECES = 10
LONGEST_S = 1_000_000


class Interrupted(Exception):
    pass


def new_id() -> str:
    return os.urandom(16).hex()


def duration(argument: str) -> float:
    if not 0 <= (seconds := float(argument)) <= LONGEST_S:
        raise ValueError(argument)
    return seconds


def emit(kind: str, **fields: object) -> None:
    sys.stdout.write(json.dumps({"type": kind, **fields}) + "\n")
    sys.stdout.flush()


class Inbox:
    """Standard input. Control requests are answered as they come, and the rest is queued."""

    def __init__(self) -> None:
        self.prompts: list[Row] = []
        self.verdicts: list[Row] = []
        self.interrupted = self.ended = False
        self._unread = bytearray()

    def wait(self, timeout_s: float | None) -> None:
        if not select.select([] if self.ended else [0], [], [], timeout_s)[0]:
            return
        data = os.read(0, 1 << 16)
        self.ended = not data
        self._unread += data
        if b"\n" in data:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._take(json.loads(line))

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self.interrupted and (left := until - time.monotonic()) > 0:
            self.wait(left)
        if self.interrupted:
            raise Interrupted

    def _take(self, message: "Row") -> None:
        if message["type"] == "control_request":
            self.interrupted |= message["request"]["subtype"] == "interrupt"
            response = {"subtype": "success", "request_id": message["request_id"]}
            emit("control_response", response=response)
        else:
            (self.prompts if message["type"] == "user" else self.verdicts).append(message)


class Transcript:
    def __init__(self, conversation: str) -> None:
        folder = os.path.join(os.environ["CLAUDE_CONFIG_DIR"], "projects", "demo")
        os.makedirs(folder, exist_ok=True)
        self._path = os.path.join(folder, f"{conversation}.jsonl")

    def write(self, kind: str, content: object, **fields: "Any") -> None:
        message = {"role": kind, "content": content, **fields.pop("message", {})}
        line = json.dumps({"type": kind, "uuid": new_id(), "message": message, **fields})
        with open(self._path, "a+b") as file:
            torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(b"\n" * torn + line.encode() + b"\n")

    def is_empty(self) -> bool:
        return not (os.path.exists(self._path) and os.path.getsize(self._path))

    def prompts(self) -> list[str]:
        with open(self._path, "rb") as file:
            rows = [json.loads(line) for line in file if line.endswith(b'"promptSource": "sdk"}\n')]
        return [row["message"]["content"] for row in rows]


class Agent:
    def __init__(self, conversation: str) -> None:
        self._inbox = Inbox()
        self._transcript = Transcript(conversation)
        self._tasks_end_at: list[float] = []
        self._model_calls = 0

    def run(self) -> None:
        while not self._inbox.ended or self._inbox.prompts:
            due = min(self._tasks_end_at, default=None)
            if self._inbox.prompts:
                prompt = self._inbox.prompts.pop(0)
                self._turn(prompt["message"]["content"], prompt["uuid"])
            elif due is not None and due <= time.monotonic():
                self._tasks_end_at.remove(due)
                self._announce_tasks()
                self._turn("The background task has ended.", None)
            else:
                self._inbox.wait(None if due is None else max(0, due - time.monotonic()))

    def _turn(self, prompt: str, key: str | None) -> None:
        self._inbox.interrupted, self._model_calls = False, 0
        emit("system", subtype="init")
        if key:
            self._transcript.write("user", prompt, uuid=key, promptSource="sdk")
        else:
            self._transcript.write("user", prompt, origin={"kind": "task-notification"})
        try:
            result = self._answer(prompt)
        except Interrupted:
            self._transcript.write("user", "[Request interrupted by user]")
            result = {"is_error": True, "terminal_reason": "aborted_streaming"}
        except (ValueError, OverflowError):
            result = self._error(400, "the directive's argument is not valid")
        usage = {name: tokens * self._model_calls for name, tokens in USAGE.items()}
        emit("result", user_message_uuids=[key] if key else [], usage=usage, **result)

    def _answer(self, prompt: str) -> "Row":
        # Past the last closing braces, each opening pair would have the search run to the end.
        head, braces, rest = prompt.rpartition("}}")
        verb, argument = (DIRECTIVE.findall(head + braces) or [("", "")])[-1]
        text = "echo: " + (DIRECTIVE.sub("", head + braces) + rest).strip()
        match verb:
            case "status":
                return self._error(int(argument), "demo error")
            case "empty":
                self._transcript.write("user", "Please answer.", isMeta=True)
                return {"result": ""}
            case "big":
                text = "0123456789abcde\n" * 64 * int(argument) + text
            case "say":
                text = json.loads(f'"{argument}"')
            case "think":
                thought = [{"type": "thinking", "thinking": "pondering"}]
                self._transcript.write("assistant", thought, message={"stop_reason": "end_turn"})
            case "cutoff":
                self._say("first half, ", "max_tokens")
            case "flaky":
                self._stream("a false start", 0)
            case "recall":
                text = "\n".join(self._transcript.prompts()[:-1]) or "(nothing)"
            case "tool":
                self._use_tool(argument)
            case "background":
                self._tasks_end_at.append(time.monotonic() + duration(argument))
                self._announce_tasks()
        self._say(text, "end_turn", duration(argument) if verb == "slow" else 0)
        return {"result": text}

    def _stream(self, text: str, seconds: float) -> None:
        emit("stream_event", event={"type": "message_start"})
        count = SLOW_PIECES if seconds else 1
        for index in range(count):
            self._inbox.sleep(seconds / count)
            piece = text[len(text) * index // count : len(text) * (index + 1) // count]
            emit("stream_event", event={"delta": {"type": "text_delta", "text": piece}})

    def _say(self, text: str, stop_reason: str, seconds: float = 0) -> None:
        self._stream(text, seconds)
        self._model_calls += 1
        emit("stream_event", event={"type": "message_delta", "delta": {"stop_reason": stop_reason}})
        message = {"id": new_id(), "stop_reason": stop_reason, "usage": USAGE}
        self._transcript.write("assistant", [{"type": "text", "text": text}], message=message)

    def _use_tool(self, command: str) -> None:
        self._say("Let me check.", "tool_use")
        emit("stream_event", event={"content_block": {"type": "tool_use", "name": "Bash"}})
        call = {"type": "tool_use", "name": "Bash", "input": {"command": command}}
        self._transcript.write("assistant", [call], message={"id": new_id()})
        request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": call["input"]}
        self._inbox.verdicts.clear()
        emit("control_request", request_id=new_id(), request=request)
        while not (self._inbox.verdicts or self._inbox.ended or self._inbox.interrupted):
            self._inbox.wait(None)
        if not self._inbox.verdicts:
            raise Interrupted
        behavior = self._inbox.verdicts[0]["response"]["response"]["behavior"]
        self._transcript.write("user", [{"type": "tool_result", "content": behavior}])

    def _error(self, status: int, cause: str) -> "Row":
        text = f"API Error: {status} {cause}"
        self._transcript.write("assistant", text, isApiErrorMessage=True, apiErrorStatus=status)
        return {"is_error": True, "api_error_status": status, "result": text}

    def _announce_tasks(self) -> None:
        emit("system", subtype="background_tasks_changed", tasks=[{}] * len(self._tasks_end_at))


if __name__ == "__main__":
    how, conversation = sys.argv[-2:]
    if how == "--resume" and Transcript(conversation).is_empty():
        emit("result", is_error=True, errors=["No conversation found"])
        sys.exit(1)
    Agent(conversation).run()
