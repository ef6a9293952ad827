"""Grok keeps a folder for each conversation, under one that is named after the working folder."""

import glob
import os
import zlib
from collections.abc import Iterator
from itertools import islice
from urllib.parse import quote

from bridge.files import open_plain, plain_size
from bridge.tail import Row, rows_backwards
from worker_pool._agents.grok import MESSAGES, SUMMARY
from worker_pool._ipc.protocol import RunCli
from worker_pool._worker.drivers.acp.history import AgentHistory
from worker_pool._worker.drivers.acp.saved_answers import SavedAnswers
from worker_pool._worker.drivers.base import instructions_checksum

MAX_NAME_BYTES = 255
MAX_SYSTEM_BYTES = 4_000_000
MAX_TURNS_BACK = 50
MAX_TURN_ANSWERS = 1000


class GrokHistory(AgentHistory):
    @classmethod
    def locate(cls, job: RunCli, session_id: str) -> str | None:
        sessions, id = f"{job.env['GROK_HOME']}/sessions", quote(session_id, safe="")
        if len(project := quote(os.fsencode(job.cwd), safe="")) > MAX_NAME_BYTES:
            # Grok then makes up a shorter name.
            return next(glob.iglob(f"{glob.escape(sessions)}/*/{id}"), None)
        return f"{sessions}/{project}/{id}"

    def exists(self) -> bool:
        return all(plain_size(os.path.join(self.location, name)) for name in (SUMMARY, MESSAGES))

    def is_torn(self) -> bool:
        with open_plain(os.path.join(self.location, MESSAGES)) as file:
            while piece := file.readline(MAX_SYSTEM_BYTES):
                if len(piece) < MAX_SYSTEM_BYTES and piece.rstrip()[-1:] not in (b"}", b""):
                    return True
        return False

    def update_settings(self, job: RunCli) -> None:
        """At its first resume, Grok keeps a stored system prompt. Blanks take that row's place."""
        before = job.bookmark.settings.get("instructions", "") if job.bookmark else ""
        if before != instructions_checksum(job.instructions) and self.exists():
            with open_plain(os.path.join(self.location, MESSAGES), writes=True) as file:
                if (row := file.readline(MAX_SYSTEM_BYTES)).startswith(b'{"type":"system"'):
                    file.seek(0)
                    file.write(b" " * len(row.rstrip(b"\n")))

    def last_answers(self, *, prompted: bool) -> SavedAnswers:
        """A user row with a `synthetic_reason` is Grok's own, such as a hook's feedback.

        If it also has a `prompt_index`, it begins an unprompted turn. The file is read from its
        end, so an answer's number comes from that index, and not from a count. A compaction
        drops every answer and the turn's index, for which a checksum of its summary then stands.
        """
        if not plain_size(path := os.path.join(self.location, MESSAGES)):
            return SavedAnswers()
        is_current = True
        for first_row, texts in islice(_turns_backwards(path), MAX_TURNS_BACK):
            if prompted == (not first_row.get("synthetic_reason")):
                if texts:
                    number = first_row.get("prompt_index", 0) * MAX_TURN_ANSWERS + len(texts)
                    return SavedAnswers(texts, number, is_current)
                is_current = False
        return SavedAnswers()


def _turns_backwards(path: str) -> Iterator[tuple[Row, tuple[str, ...]]]:
    """Yield each turn's first row and its answers. A compaction may have taken that row away."""
    texts: tuple[str, ...] = ()
    summary: Row = {}
    for row in rows_backwards(path):
        match row:
            case {"type": "user"} if "prompt_index" in row or not row.get("synthetic_reason"):
                yield summary | row, texts
                texts, summary = (), {}
            case {"synthetic_reason": "compaction_meta"} if not summary:
                summary = {"prompt_index": -zlib.crc32(ascii(row.get("content")).encode())}
            case {"type": "assistant", "content": str(text)} if not row.get("tool_calls"):
                texts = (text, *texts)
    yield summary, texts
