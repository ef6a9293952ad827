"""Grok keeps a folder for each conversation, under one that is named after the working folder."""

import json
import os
from dataclasses import replace
from urllib.parse import quote

from bridge.tail import Cursor, Tail, parse_row
from worker_pool._ipc.protocol import RunCli
from worker_pool._system import files
from worker_pool._worker.drivers.acp.history import OUTDATED, CopiedHistory, agent_home, has_content
from worker_pool._worker.drivers.acp.saved_answers import SavedAnswers
from worker_pool._worker.transcripts.restored_paths import note_for_delete

MAX_NAME_BYTES = 255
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

        If it also has a `prompt_index`, it begins an unprompted turn.
        """
        saved, is_prompted = SavedAnswers(), True
        if not has_content(path := os.path.join(self.location, MESSAGES)):
            return saved
        for row in Tail(path, Cursor()).rows(final=True):
            match row:
                case {"type": "user"} if "prompt_index" in row or not row.get("synthetic_reason"):
                    is_prompted = not row.get("synthetic_reason")
                    if is_prompted == prompted:
                        saved = replace(saved, is_current=False)
                case {"type": "assistant", "content": str(text)} if not row.get("tool_calls"):
                    if is_prompted == prompted:
                        earlier = saved.texts if saved.is_current else ()
                        saved = SavedAnswers((*earlier, text), saved.number + 1, is_current=True)
        return saved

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
