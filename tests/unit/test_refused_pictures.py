"""Taking the pictures out of a conversation that a provider has refused."""

import json

import pytest

from worker_pool._ipc.protocol import Bookmark, TurnResult
from worker_pool._worker.headless.pictures import NOTE, may_be_for_pictures, remove_pictures

DATA = "iVBORw0K" * 20


@pytest.mark.parametrize(
    ("code", "message", "brought", "is_suspect"),
    [
        ("rejected", "Bad request", True, True),
        ("rejected", "Bad request", False, False),
        ("rejected", "413 Payload Too Large", False, True),
        ("rejected", "a hook refused the prompt: build no Docker image", False, False),
        ("rejected", "a userPromptSubmit hook stopped it: not now", True, False),
        ("api", "image input is not supported", False, True),
        ("api", "The model is being provisioned", True, False),
        ("rate_limit", "Too many images a minute", True, False),
        (None, None, True, False),
    ],
)
def test_only_a_failure_that_pictures_may_cause_drops_them(code, message, brought, is_suspect):
    result = TurnResult("failed", error_code=code, error_message=message)
    assert may_be_for_pictures(result, brought_pictures=brought) == is_suspect


def test_only_pictures_change_and_no_row_moves_and_no_link_is_followed(tmp_path):
    picture = {"type": "image", "source": {"type": "base64", "data": DATA}}
    kept = [{"type": "text", "text": json.dumps(picture)}, {"type": "image", "path": "a.png"}]
    tools = {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}", "detail": "high"}
    before = json.dumps([picture, *kept]) + "\n" + json.dumps({"output": [tools]}) + "\n"
    (tmp_path / "other").mkdir()
    for name in ("own.jsonl", "other/chat.jsonl"):
        (tmp_path / name).write_text(before)
    (tmp_path / "link").symlink_to("other")
    own = tmp_path / "own.jsonl"
    bookmark = Bookmark(
        "claude", "id", "", path=str(own), settings={"history": str(tmp_path / "link")}
    )
    assert remove_pictures(bookmark) == 2
    assert list(map(json.loads, own.read_text().splitlines())) == [
        [{"type": "text", "text": NOTE}, *kept],
        {"output": [{"type": "input_text", "text": NOTE}]},
    ]
    assert own.read_text().index("\n") == before.index("\n")
    assert (tmp_path / "other/chat.jsonl").read_text() == before
