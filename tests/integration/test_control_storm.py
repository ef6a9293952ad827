"""The outbox over HTTP keeps its promises while `serve` and its clients are killed."""

import json
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.support import outbox_storm

KILLS = 300


@pytest.mark.timeout(600)
def test_every_reply_is_acknowledged_in_order_and_every_repeat_is_marked(state_dir, cwd, tmp_path):
    words = [sys.executable, outbox_storm.__file__, tmp_path, str(KILLS)]
    ran = subprocess.run(words, capture_output=True, text=True)
    assert ran.returncode == 0 and "Traceback" not in ran.stderr, ran.stderr[-3000:]
    turns = [json.loads(line) for line in ran.stdout.splitlines()]
    taken = [json.loads(line)["took"] for line in (tmp_path / "log").read_text().splitlines()]

    offers = defaultdict(list)
    for item in taken:
        if item["call"] == "send":
            offers[item["message"]["key"]].append(item["message"] | {"receipt": item["receipt"]})
    for repeats in offers.values():
        assert len({(one["session_id"], one["handle"], one["text"]) for one in repeats}) == 1
        assert sum(not one["redelivered"] for one in repeats) <= 1
    assert sum(len(repeats) > 1 for repeats in offers.values()) >= 10, "too few kills hit an item"

    for session in outbox_storm.SESSIONS:
        own = [turn for turn in turns if turn["reply"]["session_id"] == session]
        seen = [repeats for repeats in offers.values() if repeats[0]["session_id"] == session]
        deliveries = [delivery for turn in own for delivery in turn["deliveries"]]
        text = "".join(repeats[0]["text"] for repeats in seen)
        assert text == "".join(turn["reply"]["text"] for turn in own)
        for delivery, repeats in zip(deliveries, seen, strict=True):
            assert delivery["status"] == "sent"
            assert delivery["platform_id"] in [one["receipt"] for one in repeats]

    replied = [turn for turn in turns if turn["reply"]["outcome"] == "replied"]
    assert len(replied) > len(turns) / 2
    assert all(turn["reply"]["text"] == f"echo: {turn['prompt']}" for turn in replied)
    ended = {item["reply"]["turn_id"] for item in taken if item["call"] == "turn_ended"}
    assert ended == {turn["reply"]["turn_id"] for turn in turns}
