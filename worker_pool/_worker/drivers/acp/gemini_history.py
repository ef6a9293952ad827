"""Gemini CLI keeps a file for each conversation, in a folder that it names for each project."""

import glob
import json
import os
import time

from bridge.tail import parse_row
from worker_pool._ipc.protocol import RunCli
from worker_pool._system import files
from worker_pool._worker.drivers.acp.history import CopiedHistory, agent_home, has_content
from worker_pool._worker.transcripts.restored_paths import note_for_delete

CHAT = "chat.jsonl"


def gemini_home(job: RunCli) -> str:
    return os.path.join(agent_home(job, "GEMINI_CLI_HOME", ""), ".gemini")


def chat_pattern(session_id: str) -> str:
    return f"session-*-{glob.escape(session_id[:8])}.jsonl"


class GeminiHistory(CopiedHistory):
    """The location is the project's folder of chats."""

    messages_file = CHAT

    @classmethod
    def locate(cls, job: RunCli, session_id: str) -> str | None:
        """Gemini CLI names a project when it first opens, or fails to open, a session there."""
        try:
            with open(os.path.join(gemini_home(job), "projects.json"), "rb") as file:
                projects = (parse_row(file.read()) or {}).get("projects") or {}
        except FileNotFoundError:
            return None
        name = projects.get(os.path.abspath(job.cwd)) or projects.get(os.path.realpath(job.cwd))
        return os.path.join(gemini_home(job), "tmp", name, "chats") if name else None

    def exists(self) -> bool:
        return any(map(has_content, self._chats()))

    def update_copy(self) -> None:
        files.mirror(max(self._chats(), key=os.path.getmtime), os.path.join(self.copy, CHAT))

    def write_back(self, job: RunCli) -> None:
        name = f"session-{time.strftime('%Y-%m-%dT%H-%M')}-{self.session_id[:8]}.jsonl"
        path = max(self._chats(), key=os.path.getmtime, default=os.path.join(self.location, name))
        note_for_delete(job.transcript_copy, path)
        os.makedirs(self.location, 0o700, exist_ok=True)
        with open(os.path.join(self.copy, CHAT), "rb") as reader, files.replacing(path) as writer:
            files.copy_bytes(reader, writer)
            # A later row overrides the header, as well as any earlier row that repeats the old id.
            writer.write(b"\n" + json.dumps({"$set": {"sessionId": self.session_id}}).encode())
            writer.write(b"\n")

    def _chats(self) -> list[str]:
        return glob.glob(os.path.join(glob.escape(self.location), chat_pattern(self.session_id)))
