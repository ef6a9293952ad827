"""Decides what the mock model answers to a request.

A prompt is answered with ``echo: <prompt>``, unless its last ``{{verb:argument}}`` asks for:

    slow:SECONDS     the echo, streamed over that time
    big:KB           that much filler, then the echo
    say:TEXT         TEXT, with JSON escapes such as \\u2028 decoded
    tool:COMMAND     narration and a shell call, then the echo
    risky:COMMAND    the same, but Codex is told to ask for approval too
    patch:FILE       a patch that adds the file, then the echo (Codex)
    background:CMD   a background shell call, then the echo (Claude Code)
    call:NAME JSON   narration and a call of any tool, then the echo (write "} }" for "}}")
    each:JSON        the call of each "verb:argument" in that list, in one turn, then the echo
    lastword:CMD     the echo and a shell call in one message, and then an empty message
    twice:TEXT       TEXT and then the echo, as two final answers (Codex, pi)
    partial:TEXT     TEXT as a partial answer and a shell call, then the echo (Codex, pi)
    think            thinking, then the echo
    cutoff           "first half, " stopped at max_tokens, then the echo if the CLI asks for more
    recall           the conversation's earlier prompts, one to a line
    cached           the echo, with 7 more input tokens that were read from the cache
    full             the echo, with so many tokens counted that the CLI compacts the conversation
    overflow         the error of a conversation that is too long once, then the echo
    empty            no content
    status:CODE      that HTTP error, every time
    flaky:CODE       that HTTP error once, then the echo
    torn             a stream that breaks off after "false start, " once, then the echo
    endless:TEXT     TEXT stopped at max_tokens, however often the CLI asks for more
    wait:SECONDS     a 429 with that Retry-After, every time
    refuse:CODE TEXT that HTTP error with that message, every time
"""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from worker_pool._demo.agent import prompts_in

Json = dict[str, Any]

DIRECTIVE = re.compile(r"\{\{(\w+)(?::(.*?))?\}\}", re.DOTALL)
INJECTED_BY_CLI = (
    "<system-reminder>",
    "<environment_context>",
    "Output token limit",
    "<subagent_notification>",  # Codex
    *("<image name=", "</image>"),  # Codex
    "[Image: source:",  # Claude Code
    "Your response above was cut off",  # Claude Code
    "[structured-output-enforce]",  # Claude Code
    "[Your previous response had no visible output",  # Claude Code, in older versions
    "<user_info>",  # Grok
    "This session is being continued from",  # Claude Code and Grok, after a compaction
    "<session_context>",  # Gemini CLI
    "[System:",  # Hermes
)
TASK_REPORT = re.compile(r'<task-id>|^<system-reminder>\nBackground task "')
GROK_COMPACTION = "Your task is to produce a faithful, concise summary"
HERMES_REVIEW = "Review the conversation above and"
"""After every tenth turn or tool call, Hermes asks in the background what it should remember."""
GROK_WRAPPER = re.compile(r"<user_query>\n(.*)\n</user_query>", re.DOTALL)


@dataclass(frozen=True)
class Request:
    """One call to the model: the conversation's prompts, oldest first, and the key it used."""

    prompts: list[str]
    continues_turn: bool
    api_key: str
    body: str = field(compare=False, repr=False)
    """The conversation's messages, as JSON."""
    payload: Json = field(compare=False, repr=False)
    """The whole HTTP body, which also has the model's name, its instructions and its tools."""
    model: str = field(default="", compare=False)

    @property
    def tools(self) -> dict[str, Json]:
        return offered_tools(self.payload)


@dataclass(frozen=True)
class Answer:
    text: str = ""
    earlier_text: str = ""
    """A final answer that comes before `text`, in a message of its own."""
    phase: str = ""
    """The phase of an OpenAI message, if it is not the usual one."""
    thinking: str = ""
    command: str = ""
    tool: str = ""
    arguments: str = ""
    """With `tool`, a call of that tool with this JSON, in place of a shell `command`."""
    background: bool = False
    risky: bool = False
    cached_tokens: int = 0
    cut_off: bool = False
    torn: bool = False
    seconds: float = 0
    status: int = 200
    error: str = "mock error"
    retry_after: str = ""


def offered_tools(payload: Json) -> dict[str, Json]:
    """Return the tools of a request by name, with a dot after any namespace but the usual one.

    For the models that it knows, Codex puts them in an item of the input.
    """
    in_items = [tool for item in payload.get("input", ()) for tool in item.get("tools", ())]
    found = {}
    for entry in [*payload.get("tools", ()), *in_items]:
        space = entry["name"] if entry.get("type") == "namespace" else "functions"
        prefix = "" if space == "functions" else f"{space}."
        for tool in entry.get("tools") or entry.get("functionDeclarations") or [entry]:
            tool = tool.get("function", tool)
            found[prefix + (tool.get("name") or tool["type"])] = tool
    return found


def answer(request: Request, attempt: int) -> Answer:
    prompt = request.prompts[-1] if request.prompts else ""
    verb, argument = (DIRECTIVE.findall(prompt) or [("", "")])[-1]
    echo = "echo: " + DIRECTIVE.sub("", prompt).strip()
    match verb:
        case "status":
            return Answer(status=int(argument))
        case "wait":
            return Answer(status=429, retry_after=argument)
        case "refuse":
            status, _, error = argument.partition(" ")
            return Answer(status=int(status), error=error)
        case "endless":
            return Answer(argument, cut_off=True)
        case "flaky" if attempt == 1:
            return Answer(status=int(argument))
        case "overflow" if attempt == 1:
            return Answer(status=400, error="prompt is too long: 300000 tokens > 200000 maximum")
        case "torn" if attempt == 1:
            return Answer("false start, ", torn=True)
        case "slow":
            return Answer(echo, seconds=float(argument))
        case "big":
            return Answer("0123456789abcde\n" * 64 * int(argument) + echo)
        case "say":
            return Answer(json.loads(f'"{argument}"'))
        case "twice":
            return Answer(echo, earlier_text=argument)
        case "partial" if not request.continues_turn:
            return Answer(argument, phase="partial_answer", command="true")
        case "think":
            return Answer(echo, thinking="pondering", seconds=0.5)
        case "recall":
            return Answer("\n".join(request.prompts[:-1]) or "(nothing)")
        case "cached":
            return Answer(echo, cached_tokens=7)
        case "full" if attempt == 1:
            return Answer(echo, cached_tokens=5_000_000)
        case "empty":
            return Answer()
        case "cutoff" if not request.continues_turn:
            return Answer("first half, ", cut_off=True)
        case "call" if not request.continues_turn:
            tool, _, arguments = argument.partition(" ")
            return Answer("Let me check.", tool=tool, arguments=arguments or "{}")
        case "each":
            for number, directive in enumerate(json.loads(argument)):
                if (narration := f"Call number {number}.") not in request.body:
                    one = replace(request, prompts=[f"{{{{{directive} }}}}"], continues_turn=False)
                    call = answer(one, attempt)
                    return replace(call, text=narration, command=call.command.strip())
        case "lastword":
            return Answer() if request.continues_turn else Answer(echo, command=argument)
        case "risky" if not request.continues_turn:
            return Answer("Let me check.", command=argument, risky=True)
        case "patch" if not request.continues_turn:
            patch = f"*** Begin Patch\n*** Add File: {argument.strip()}\n+new\n*** End Patch"
            return Answer("Let me check.", command=f"apply_patch <<'EOF'\n{patch}\nEOF")
        case "tool" | "background" if not request.continues_turn:
            return Answer("Let me check.", command=argument, background=verb == "background")
    return Answer(echo)


def read_request(items: list[Json], api_key: str, payload: Json) -> Request:
    prompts: list[str] = []
    continues_turn = False
    for item in items:
        content = item.get("content") or []
        texts = [content] if isinstance(content, str) else [p.get("text", "") for p in content]
        texts = [found[1] if (found := GROK_WRAPPER.search(t)) else t for t in texts]
        typed = [t for t in texts if t and not t.lstrip().startswith(INJECTED_BY_CLI)]
        if item.get("role") == "user" and any(map(TASK_REPORT.search, texts)):
            prompts += ["a task's report"] if continues_turn else []  # A person's prompt wins.
            typed, continues_turn = [t for t in typed if "<task-id>" not in t], False
        if item.get("role") == "user" and typed:
            prompts += [prompt for text in typed for prompt in prompts_in(text)]
            continues_turn = False
        elif item.get("role") == "assistant" or item.get("type", "").endswith("_call"):
            continues_turn = True
    return Request(prompts, continues_turn, api_key, json.dumps(items), payload)


def split_joined(prompts: list[str], seen: set[str]) -> list[str]:
    """Hermes joins a prompt that got no answer to the next one, with a blank line between them."""
    parts = []
    for text in prompts:
        while firsts := [one for one in seen if text.startswith(one + "\n\n")]:
            parts.append(first := max(firsts, key=len))
            text = text.removeprefix(first + "\n\n")
        parts.append(text)
    return parts
