"""Builds the items in which text and images go to Codex."""

import os
import re

from bridge.tail import Row
from worker_pool._ipc.protocol import Prompt

SKILL_MENTION = re.compile(r"\$([A-Za-z0-9_:-]+)")
LINKED_MENTION = re.compile(r"\[(?=[$@][A-Za-z0-9_:-]+\]\s*\()")
WORD_JOINER = "\u2060"


def user_input(prompt: Prompt) -> list[Row]:
    """Return the prompt as input items, in which Codex finds no skill to insert.

    Codex ignores `$name` in the text if an item already names that skill, so each name gets an item
    that points to no skill. Only the link form, `[$name](path)`, needs a change to the text.
    """
    names = dict.fromkeys(SKILL_MENTION.findall(prompt.text))
    return [
        {"type": "text", "text": LINKED_MENTION.sub(f"[{WORD_JOINER}", prompt.text)},
        *({"type": "localImage", "path": image.path} for image in prompt.files),
        *({"type": "skill", "name": name, "path": os.devnull} for name in names),
    ]


def developer_message(text: str) -> Row:
    """Return an item for `thread/inject_items`, which the model reads and does not answer."""
    content = [{"type": "input_text", "text": text}]
    return {"type": "message", "role": "developer", "content": content}
