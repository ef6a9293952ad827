"""Reads prompts and final answers from the CLIs' own transcripts, with none of the pool's code."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

from scripts.experiments.chaos.journal import Entry, JsonLines

Said = tuple[Literal["prompt", "answer", "tool result"], str]


def read_all(agent: str, session_folder: Path) -> Iterator[list[Said]]:
    pattern, read_row = READERS[agent]
    for path in session_folder.glob(f"home/{pattern}"):
        yield [said for row in JsonLines(path).read() if (said := read_row(row))]


def _text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content if "text" in block)


def _claude(row: Entry) -> Said | None:
    message, attachment = row.get("message", {}), row.get("attachment", {})
    if row.get("type") == "user":
        return "prompt", _text(message["content"])
    if attachment.get("type") == "queued_command":
        return "prompt", _text(attachment["prompt"])
    if message.get("stop_reason") == "end_turn" and message.get("model") != "<synthetic>":
        return "answer", _text(message["content"])
    return None


def _demo(row: Entry) -> Said | None:
    """Demo runs no command. It only writes down whether it was allowed to."""
    match row:
        case {"message": {"content": [{"type": "tool_result", "content": verdict}]}}:
            return "tool result", verdict
    return _claude(row)


def _codex(row: Entry) -> Said | None:
    item = row["payload"] if row.get("type") == "response_item" else {}
    if item.get("role") == "user":
        return "prompt", _text(item["content"])
    return ("answer", _text(item["content"])) if item.get("phase") == "final_answer" else None


def _pi(row: Entry) -> Said | None:
    message = row.get("message", {})
    if message.get("role") == "user":
        return "prompt", _text(message["content"])
    return ("answer", _text(message["content"])) if message.get("stopReason") == "stop" else None


def _grok(row: Entry) -> Said | None:
    if row.get("type") == "user":
        return "prompt", _text(row["content"])
    is_final = row.get("type") == "assistant" and not row.get("tool_calls")
    return ("answer", _text(row["content"])) if is_final else None


READERS: dict[str, tuple[str, Callable[[Entry], Said | None]]] = {
    "demo": (".claude/projects/*/*.jsonl", _demo),
    "claude": (".claude/projects/*/*.jsonl", _claude),
    "codex": (".codex/sessions/**/*.jsonl", _codex),
    "pi": (".pi/agent/sessions/*.jsonl", _pi),
    "grok": (".grok/sessions/*/*/chat_history.jsonl", _grok),
}
