"""Grok saves an answer before it responds to the prompt, and a kill or a fault may come between."""

import json
from pathlib import Path

import pytest

from bridge.tail import Cursor, Tail
from worker_pool._ipc.protocol import Bookmark
from worker_pool._worker.drivers import driver_class
from worker_pool._worker.drivers.acp.journal import Journal

PROMPT = {"acp": "prompt", "id": "key", "text": "Why?", "request": 3, "totals": {}}
CHUNK = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Because."}}
STREAMED = {"method": "session/update", "params": {"sessionId": "s", "update": CHUNK}}
RESPONSES = {
    "killed": [],
    "cancelled": [{"id": 3, "result": {"stopReason": "cancelled"}}],
    "failed": [{"id": 3, "error": {"code": -32603, "message": "No space left on device"}}],
}


@pytest.mark.parametrize("ending", RESPONSES)
@pytest.mark.parametrize(
    ("saved", "is_finished"),
    [
        ({"type": "assistant", "content": "Because."}, True),
        ({"type": "assistant", "content": "Because.", "tool_calls": [{}]}, False),
        ({"type": "assistant", "content": "The answer of the turn before."}, False),
        ({"type": "user", "content": "Why?"}, False),
    ],
)
def test_streamed_text_is_the_reply_only_if_grok_saved_it_as_finished(
    saved, is_finished, ending, tmp_path
):
    journal = Journal(str(tmp_path / "journal.jsonl"))
    journal.append(PROMPT)
    (output := Path(journal.output_copy)).parent.mkdir()
    output.write_text("".join(json.dumps(line) + "\n" for line in [STREAMED, *RESPONSES[ending]]))
    (history := tmp_path / "grok").mkdir()
    (history / "chat_history.jsonl").write_text(json.dumps(saved) + "\n")

    settings = {"history": str(history)}
    driver_class("grok").complete_transcript(
        Bookmark("grok", "s", "", journal.path, settings=settings)
    )

    rows = list(Tail(journal.path, Cursor()).rows())
    added = [(row["acp"], row.get("text") or row["stop"]) for row in rows[2:]]
    assert added == ([("text", "Because."), ("end", "finished")] if is_finished else [])
