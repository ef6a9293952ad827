"""Takes the pictures out of a conversation that a provider has refused because of them.

A CLI sends its whole conversation with each request, so every later prompt would be refused too.
The host keeps pictures small, but a model may take none at all, and an agent's tools add others.
Each picture becomes a note of the same length, so no place in the file moves. A CLI that resumes
then has only the prompts' paths.
"""

import glob
import json
import os
import re
from contextlib import suppress

from bridge.files import open_plain
from bridge.tail import MAX_ROW_BYTES
from worker_pool._ipc.protocol import HISTORY, Bookmark, Prompt, ResultReport, TurnResult

BLAMES_PICTURES = r"(?i)image|picture|\bvision|multimodal|\bpdf\b|too large|\b413\b"
BLAMES_A_HOOK = r"a (\w+ )?hook "
"""A prompt that a hook has refused never reached the provider, whatever the reason says."""
PICTURE = (
    rb'\{"type": ?"(image|input_image|image_url|document)",'
    rb'(?=[^{}]{0,60}?(?:\{[^{}]{0,100}?)?(?:"data": ?"|;base64,)[\w+/]{40})'
    rb"(?:[^{}]++|\{[^{}]*+\})*+\}"
)
"""A content block with base64 in it, as each provider's API and so each CLI writes one."""
NOTE = "[Refused by the provider]"


class SentPictures:
    """Knows which turn last gave this run of the CLI pictures."""

    def __init__(self) -> None:
        self._last_key: str | None = None

    def note(self, turn_key: str, prompt: Prompt) -> None:
        if prompt.files:
            self._last_key = turn_key

    def drop_if_refused(self, report: ResultReport) -> bool:
        """If pictures may have failed this turn, remove them, and return whether there were any."""
        brought = report.key == self._last_key
        if not (report.bookmark and may_be_for_pictures(report.result, brought_pictures=brought)):
            return False
        # An agent that saves no pictures forgets them at the restart.
        return bool(remove_pictures(report.bookmark) or self._last_key)


def may_be_for_pictures(result: TurnResult, *, brought_pictures: bool) -> bool:
    """Return whether pictures may be why this turn failed."""
    code, message = result.error_code, result.error_message
    if code not in ("rejected", "api") or re.match(BLAMES_A_HOOK, message):
        return False
    return (code == "rejected" and brought_pictures) or bool(re.search(BLAMES_PICTURES, message))


def remove_pictures(bookmark: Bookmark) -> int:
    """Change the conversation's files of JSON lines in place, and count the pictures they had."""
    paths = [bookmark.path or ""]
    if history := bookmark.settings.get(HISTORY):
        paths += glob.glob(f"{glob.escape(history)}/*.jsonl")
    return sum(map(_remove_from, paths))


def _remove_from(path: str) -> int:
    count = 0
    with suppress(OSError), open_plain(path, writes=True) as file:
        while line := file.readline(MAX_ROW_BYTES):
            start = file.tell() - len(line)
            for block in re.finditer(PICTURE, line):
                kind = "input_text" if block[1] == b"input_image" else "text"
                note = json.dumps({"type": kind, "text": NOTE}).encode()
                os.pwrite(file.fileno(), note.ljust(len(block[0])), start + block.start())
                count += 1
    return count
