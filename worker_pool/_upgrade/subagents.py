"""Finds the transcripts of a Codex conversation's subagents, which Codex keeps apart from it."""

import glob
import mmap
import re
from contextlib import suppress

ROLLOUT = re.compile(
    r"(?P<home>.*)/(archived_sessions|sessions/\d+/\d+/\d+)"
    r"/rollout-.*(?P<id>[0-9a-f-]{36})\.jsonl"
)
THREAD_ID = re.compile(rb'thread_ids?":\[?"([0-9a-f-]{36})"')
HEADER_BYTES = 16 * 1024


def subagent_rollouts(path: str) -> list[str]:
    """Return the rollouts of this one's subagents, each after those of its own subagents."""
    if not (parent := ROLLOUT.fullmatch(path)):
        return []
    found = []
    # The model can name any thread, so a child counts only if its own first row agrees.
    proof = f'"parent_thread_id":"{parent["id"]}"'.encode()
    for id in _named_threads(path) - {parent["id"]}:
        pattern = f"{glob.escape(parent['home'])}/sessions/*/*/*/rollout-*-{id}.jsonl"
        for child in glob.iglob(pattern):
            with open(child, "rb") as file:
                is_child = proof in file.readline(HEADER_BYTES)
            found += [*subagent_rollouts(child), child] if is_child else []
    return found


def _named_threads(path: str) -> set[str]:
    with (
        suppress(FileNotFoundError, ValueError),  # An empty file can't be mapped.
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return {id.decode() for id in THREAD_ID.findall(data)}
    return set()
