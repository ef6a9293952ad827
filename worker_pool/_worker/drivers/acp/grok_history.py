"""Grok keeps a folder for each conversation, under one that is named after the working folder."""

import json
import os
from collections.abc import Iterator
from itertools import islice
from urllib.parse import quote

from bridge.tail import Row, parse_row, rows_backwards
from worker_pool._ipc.protocol import RunCli
from worker_pool._system import files
from worker_pool._worker.drivers.acp.history import OUTDATED, CopiedHistory, agent_home, has_content
from worker_pool._worker.drivers.acp.saved_answers import SavedAnswers
from worker_pool._worker.transcripts.restored_paths import note_for_delete

MAX_NAME_BYTES = 255
MAX_TURNS_BACK = 50
MAX_TURN_ANSWERS = 1000
SUMMARY, MESSAGES = "summary.json", "chat_history.jsonl"


def sessions_folder(job: RunCli) -> str:
    return os.path.join(agent_home(job, "GROK_HOME", ".grok"), "sessions")


class GrokHistory(CopiedHistory):
    messages_file = MESSAGES

    @classmethod
    def locate(cls, job: RunCli, session_id: str) -> str | None:
        project = quote(os.fsencode(os.path.abspath(job.cwd)), safe="")
        if len(project) > MAX_NAME_BYTES:  # Grok then makes up a shorter name.
            return None
        return os.path.join(sessions_folder(job), project, quote(session_id, safe=""))

    def exists(self) -> bool:
        return all(has_content(os.path.join(self.location, name)) for name in (SUMMARY, MESSAGES))

    def last_answers(self, *, prompted: bool) -> SavedAnswers:
        """A user row with a `synthetic_reason` is Grok's own, such as a hook's feedback.

        If it also has a `prompt_index`, it begins an unprompted turn. The file is read from its
        end, so an answer's number comes from that index, and not from a count.
        """
        if not has_content(path := os.path.join(self.location, MESSAGES)):
            return SavedAnswers()
        is_current = True
        for first_row, texts in islice(_turns_backwards(path), MAX_TURNS_BACK):
            if prompted == (not first_row.get("synthetic_reason")):
                if texts:
                    number = first_row.get("prompt_index", 0) * MAX_TURN_ANSWERS + len(texts)
                    return SavedAnswers(texts, number, is_current)
                is_current = False
        return SavedAnswers()

    def update_copy(self) -> None:
        files.mirror(self.location, self.copy)

    def write_back(self, job: RunCli) -> None:
        draft = files.partial_path(self.location)
        for written in (draft, self.location):
            note_for_delete(job.transcript_copy, written)
        files.remove(draft)
        files.copy(self.copy, draft)
        files.remove(os.path.join(draft, OUTDATED))
        with open(os.path.join(draft, SUMMARY), "rb") as reader:
            summary = parse_row(reader.read()) or {}
        summary["info"] = {"id": self.session_id, "cwd": os.path.abspath(job.cwd)}
        with files.replacing(os.path.join(draft, SUMMARY)) as writer:
            writer.write(json.dumps(summary).encode())
        files.remove(self.location)
        os.rename(draft, self.location)


def _turns_backwards(path: str) -> Iterator[tuple[Row, tuple[str, ...]]]:
    """Yield each turn's first row and its answers. A compaction may have taken that row away."""
    texts: tuple[str, ...] = ()
    for row in rows_backwards(path):
        match row:
            case {"type": "user"} if "prompt_index" in row or not row.get("synthetic_reason"):
                yield row, texts
                texts = ()
            case {"type": "assistant", "content": str(text)} if not row.get("tool_calls"):
                texts = (text, *texts)
    yield {}, texts
