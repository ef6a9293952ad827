"""The demo agent: Claude Code's headless protocol and transcript, with an echo for a model.

This file imports little, and nothing of the pool, so it starts quickly. A prompt is answered with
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
    work:SECONDS        narration and a tool that runs that long with no approval, then the echo
    call:NAME JSON      a call of that host tool, then its result, or "error: " and its error
    question:TEXT|A|B   a question with those options, then "answer: " and what was chosen
    multi:TEXT|A|B      the same, but several options may be chosen
    retry:SECONDS       a notice that the provider is being retried, that wait, then the echo
    files               the name and size of each file that came with the prompt
    background:SECONDS  the echo, and after that time an unprompted turn
    settings            the model and the instructions
    recall              the conversation's earlier prompts, one to a line

A prompt that comes while a tool runs joins the turn, and adds a line to the echo.
"""

import binascii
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
HANDED_OVER = re.compile(r"<earlier_conversation>\n.*?\n</earlier_conversation>\n\n", re.DOTALL)
USAGE = {"input_tokens": 10, "output_tokens": 5}
COMMAND = {"name": "echo", "description": "Repeats its arguments.", "source": "user"}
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


def prompts_in(content: "str | list[Row]") -> list[str]:
    """Return the earlier prompts that the pool has handed over with this one, and then this one."""
    text = content if isinstance(content, str) else str(content[-1]["text"])
    if not (past := HANDED_OVER.search(text, 0, 100_000)):
        return [text]
    turns = [json.loads(line) for line in past[0].split("\n") if line.startswith("{")]
    return [*(turn["user"] for turn in turns if "user" in turn), text.replace(past[0], "", 1)]


def text_of(content: "str | list[Row]") -> str:
    return prompts_in(content)[-1]


def parse_prompt(content: "str | list[Row]") -> tuple[str, str, str]:
    """Return the verb and argument of a prompt's last directive, and its text without any."""
    # The search stops at the last closing braces. Past them it would take quadratic time.
    head, braces, rest = text_of(content).rpartition("}}")
    verb, argument = (DIRECTIVE.findall(head + braces) or [("", "")])[-1]
    if verb == "call":  # Its JSON may hold closing braces.
        argument = (head + braces).rpartition("{{call:")[2]
    return verb, argument, (DIRECTIVE.sub("", head + braces) + rest).strip()


def describe_files(content: "str | list[Row]") -> str:
    """List the files whose paths the prompt names, and say which of them came as images."""
    prompt, lines = text_of(content), {}
    images = (
        []
        if isinstance(content, str)
        else [one["source"]["data"] for one in content if "source" in one]
    )
    # The command line ends with `--add-dir FOLDER`, and then `--session-id ID` or `--resume ID`.
    for folder, _, names in os.walk(sys.argv[-3]) if "--add-dir" in sys.argv else ():
        for name in names:
            path = os.path.join(folder, name)
            if found := re.search(re.escape(path) + r"(?![\w-]|\.\w)", prompt):
                with open(path, "rb") as file:
                    data = file.read()
                is_image = images and binascii.b2a_base64(data, newline=False).decode() in images
                is_image = is_image or (images and len(names) > 1)  # The pool made a smaller copy.
                lines[found.start()] = f"{name}: {len(data)} bytes" + ", image" * bool(is_image)
    return "\n".join(lines[at] for at in sorted(lines)) or "(no files)"


class Stdin:
    """Reads standard input. It answers control requests at once, and queues other messages."""

    def __init__(self) -> None:
        self.prompts: list[Row] = []
        self.approvals: list[Row] = []
        self.instructions = ""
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
            request = message["request"]
            self.interrupted |= request["subtype"] == "interrupt"
            self.instructions = request.get("appendSystemPrompt", self.instructions)
            response = {"subtype": "success", "request_id": message["request_id"]}
            if request["subtype"] == "initialize":
                response["response"] = {"commands": [COMMAND], "claude_code_version": None}
            if request["subtype"] == "cancel_async_message":
                kept = [row for row in self.prompts if row["uuid"] != request["message_uuid"]]
                response["response"] = {"cancelled": kept != self.prompts}
                self.prompts = kept
            emit("control_response", response=response)
        else:
            (self.prompts if message["type"] == "user" else self.approvals).append(message)


class TranscriptWriter:
    def __init__(self, conversation: str) -> None:
        projects = os.path.join(os.environ["CLAUDE_CONFIG_DIR"], "projects")
        os.makedirs(f"{projects}/demo", exist_ok=True)
        paths = (f"{projects}/{name}/{conversation}.jsonl" for name in os.listdir(projects))
        self._path = next(filter(os.path.exists, paths), f"{projects}/demo/{conversation}.jsonl")

    def write(self, kind: str, content: object, **fields: "Any") -> None:
        message = {"role": kind, "content": content, **fields.pop("message", {})}
        self.write_row(kind, message=message, **fields)

    def write_row(self, kind: str, **fields: object) -> None:
        line = json.dumps({"type": kind, "uuid": new_id(), **fields})
        with open(self._path, "a+b") as file:
            torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(b"\n" * torn + line.encode() + b"\n")

    def is_empty(self) -> bool:
        return not (os.path.exists(self._path) and os.path.getsize(self._path))

    def prompts(self) -> list[str]:
        """Return every prompt, with those that joined a turn. A torn row is skipped."""
        prompts = []
        with open(self._path, "rb") as file:
            for line in file:
                if line.endswith(b'"promptSource": "sdk"}\n'):
                    prompts.append(json.loads(line)["message"]["content"])
                elif line.endswith(b'"type": "queued_command"}}\n'):
                    prompts.append(json.loads(line)["attachment"]["prompt"])
        return [text for prompt in prompts for text in prompts_in(prompt)]


class EchoAgent:
    def __init__(self, conversation: str) -> None:
        self._stdin = Stdin()
        self._transcript = TranscriptWriter(conversation)
        self._tasks_end_at: list[float] = []
        self._model_calls = 0
        self._steers: list[Row] = []

    def run(self) -> None:
        while not self._stdin.ended or self._stdin.prompts:
            due = min(self._tasks_end_at, default=None)
            if self._stdin.prompts:
                prompt = self._stdin.prompts.pop(0)
                content = prompt["message"]["content"]
                is_compaction = isinstance(content, str) and not prompt.get("client_composed")
                (self._compact if is_compaction else self._turn)(content, prompt["uuid"])
            elif due is not None and due <= time.monotonic():
                self._tasks_end_at.remove(due)
                self._announce_tasks()
                self._turn("The background task has ended.", None)
            else:
                self._stdin.wait(None if due is None else max(0, due - time.monotonic()))

    def _compact(self, command: str, key: str) -> None:
        emit("system", subtype="init")
        self._transcript.write_row("system", subtype="compact_boundary")
        self._transcript.write("user", f"<command-name>{command}</command-name>", uuid=key)
        emit("result", user_message_uuids=[key], usage=USAGE, local_command="compact")

    def _turn(self, prompt: "str | list[Row]", key: str | None) -> None:
        self._stdin.interrupted, self._model_calls, self._steers = False, 0, []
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
        keys = [key, *(steer["uuid"] for steer in self._steers)] if key else []
        emit("result", user_message_uuids=keys, usage=usage, **result)

    def _answer(self, content: "str | list[Row]") -> "Row":
        verb, argument, words = parse_prompt(content)
        text = "echo: " + words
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
            case "settings":
                model = sys.argv[sys.argv.index("--model") + 1] if "--model" in sys.argv else "demo"
                text = f"{model}: {self._stdin.instructions}"
            case "recall":
                text = "\n".join(self._transcript.prompts()[:-1]) or "(nothing)"
            case "tool":
                self._use_tool("Bash", {"command": argument})
            case "work":
                self._use_tool("Bash", {"command": f"sleep {argument}"}, duration(argument))
            case "call":
                text = self._call(argument)
            case "question" | "multi":
                text = self._ask(*argument.split("|"), multiple=verb == "multi")
            case "retry":
                cause = {"error_status": 529, "error": "overloaded"}
                emit("system", subtype="api_retry", attempt=1, max_retries=1, **cause)
                self._stdin.sleep(duration(argument))
            case "files":
                text = describe_files(content)
            case "background":
                self._tasks_end_at.append(time.monotonic() + duration(argument))
                self._announce_tasks()
        text = "\n".join([text, *(parse_prompt(s["message"]["content"])[2] for s in self._steers)])
        self._say(text, "end_turn", duration(argument) if verb == "slow" else 0)
        return {"result": text}

    def _stream(self, text: str, seconds: float) -> None:
        emit("stream_event", event={"type": "message_start"})
        count = SLOW_PIECES if seconds else 1
        for index in range(count):
            self._stdin.sleep(seconds / count)
            piece = text[len(text) * index // count : len(text) * (index + 1) // count]
            emit("stream_event", event={"delta": {"type": "text_delta", "text": piece}})

    def _say(self, text: str, stop_reason: str, seconds: float = 0) -> None:
        self._stream(text, seconds)
        self._model_calls += 1
        self._add_block({"type": "text", "text": text}, stop_reason=stop_reason, usage=USAGE)
        emit("stream_event", event={"type": "message_delta", "delta": {"stop_reason": stop_reason}})

    def _add_block(self, block: "Row", **message: object) -> None:
        uuid = new_id()
        self._transcript.write("assistant", [block], uuid=uuid, message={"id": new_id(), **message})
        emit("assistant", uuid=uuid, message={"content": [block]})

    def _ask(self, question: str, *labels: str, multiple: bool) -> str:
        options = [{"label": label} for label in labels]
        asked = {"question": question, "options": options, "multiSelect": multiple}
        verdict = self._use_tool("AskUserQuestion", {"questions": [asked]})
        if verdict["behavior"] == "deny":
            return f"denied: {verdict['message']}"
        return f"answer: {verdict['updatedInput'].get('answers', {}).get(question, '(none)')}"

    def _call(self, argument: str) -> str:
        name = re.split(r"[\s}]", argument, maxsplit=1)[0]
        given = argument.removeprefix(name).lstrip()
        arguments = {} if given.startswith("}") else json.JSONDecoder().raw_decode(given)[0]
        response = self._use_tool(f"mcp__host__{name}", arguments)["mcp_response"]
        if "error" in response:
            return f"error: {response['error']['message']}"
        (content,) = response["result"]["content"]
        text = content.get("text", f"({content.get('mimeType')})")
        return f"error: {text}" if response["result"].get("isError") else str(text)

    def _use_tool(self, name: str, arguments: "Row", seconds: float | None = None) -> "Row":
        """Call a tool that runs for `seconds`, or else asks for approval. Return the verdict."""
        self._say("Let me check.", "tool_use")
        call = {"type": "tool_use", "id": new_id(), "name": name, "input": arguments}
        self._add_block(call)
        self._stdin.sleep(seconds or 0)
        allowed: Row = {"behavior": "allow"}
        verdict = self._approval(name, arguments) if seconds is None else allowed
        said = verdict.get("message", "allow")
        result = [{"type": "tool_result", "tool_use_id": call["id"], "content": said}]
        answered = verdict.get("mcp_response", {}).get("result", {})
        result[0]["is_error"] = verdict.get("behavior") == "deny" or bool(answered.get("isError"))
        self._transcript.write("user", result)
        emit("user", message={"content": result})
        self._steers, self._stdin.prompts = self._stdin.prompts, []
        for steer in self._steers:
            joined = {"prompt": steer["message"]["content"], "source_uuid": steer["uuid"]}
            self._transcript.write_row("attachment", attachment=joined | {"type": "queued_command"})
        return verdict

    def _approval(self, tool: str, arguments: "Row") -> "Row":
        request = {"subtype": "can_use_tool", "tool_name": tool, "input": arguments}
        if (name := tool.removeprefix("mcp__host__")) != tool:
            call = {"id": new_id(), "method": "tools/call"}
            message = call | {"params": {"name": name, "arguments": arguments}}
            request = {"subtype": "mcp_message", "server_name": "host", "message": message}
        self._stdin.approvals.clear()
        emit("control_request", request_id=new_id(), request=request)
        while not (self._stdin.approvals or self._stdin.ended or self._stdin.interrupted):
            self._stdin.wait(None)
        if not self._stdin.approvals:
            raise Interrupted
        return dict(self._stdin.approvals[0]["response"]["response"])

    def _error(self, status: int, cause: str) -> "Row":
        text = f"API Error: {status} {cause}"
        self._transcript.write("assistant", text, isApiErrorMessage=True, apiErrorStatus=status)
        return {"is_error": True, "api_error_status": status, "result": text}

    def _announce_tasks(self) -> None:
        emit("system", subtype="background_tasks_changed", tasks=[{}] * len(self._tasks_end_at))


def main() -> None:
    how, conversation = sys.argv[-2:]
    if how == "--resume" and TranscriptWriter(conversation).is_empty():
        emit("result", is_error=True, errors=["No conversation found"])
        sys.exit(1)
    EchoAgent(conversation).run()
