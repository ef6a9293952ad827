"""Starts or resumes a thread, by a chain of calls that each wait for the answer to the last.

A new thread needs `initialize` and `thread/start`. A resume needs `initialize`, `config/read`,
a throwaway `thread/start` that shows today's settings, and `thread/resume` with those.
"""

import glob
import json
import os
import re
import zlib
from collections.abc import Iterator

from bridge.tail import Row
from worker_pool._ipc.protocol import Bookmark, Log
from worker_pool._worker.drivers.base import ConversationOpened, DriverEvent, StartRefused
from worker_pool._worker.drivers.codex import settings
from worker_pool._worker.drivers.codex.calls import LabelledCalls
from worker_pool._worker.drivers.codex.items import developer_message

NO_SUCH_THREAD = re.compile(
    r"^no rollout found|^invalid (session|thread) id"
    r"|rollout at .* (is empty|does not start with session metadata)$"
)


class ThreadOpener:
    def __init__(
        self, calls: LabelledCalls, cwd: str, resume: Bookmark | None, stored: dict[str, str]
    ) -> None:
        """`stored` is the driver's `settings`, which say what instructions the thread has."""
        self.user_agent: str | None = None
        self.home = ""
        self.thread_id = ""
        self._calls, self._cwd, self._resume, self._stored = calls, cwd, resume, stored
        self._args: list[str] = []
        self._config: Row = {}
        self._today: Row = {}
        """The settings that a new thread would get, as `thread/start` returns them."""

    def begin(self, args: list[str]) -> None:
        self._args = args
        client = {"name": "agent-worker-pool", "version": "1"}
        # Codex takes a permission profile at a resume only from a client of its experimental API.
        self._calls.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})

    def result(self, label: str, result: Row) -> Iterator[DriverEvent]:
        call = self._calls.call
        match label:
            case "initialize":
                self.user_agent, self.home = result.get("userAgent"), result.get("codexHome", "")
                self._calls.notify("initialized")
                call("config/read", cwd=os.path.realpath(self._cwd))
                if not self._resume:
                    # Given a `cwd` here, Codex may add it to config.toml as a trusted project.
                    call("thread/start", config=settings.thread_config(self._args))
            case "config/read" if self._resume:
                self._config = result["config"]
                call("thread/start", label="probe", **settings.probe_params(self._config))
            case "config/read":
                self._stored["instructions"] = _instructions_checksum(result["config"])
            case "probe" if self._resume:
                self._today, thread_id = result, self._resume.conversation
                call("thread/unsubscribe", threadId=result["thread"]["id"])
                params = settings.resume_params(result, self._config, self._args)
                call("thread/resume", threadId=thread_id, excludeTurns=True, **params)
            case "thread/start":
                yield self._open(result["thread"])
            case "thread/resume":
                yield from self._confirm_resume(result)
            case "instructions":
                self._stored["instructions"] = _instructions_checksum(self._config)

    def error(self, label: str, message: str) -> Iterator[DriverEvent]:
        match label:
            case "initialize" | "thread/start" | "probe":
                yield StartRefused(message)
            case "config/read" if self._resume:
                yield StartRefused(message)
            case "thread/resume":
                yield StartRefused(message, lost=bool(NO_SUCH_THREAD.search(message)))
            case "instructions":
                yield Log("Codex did not take the new developer_instructions")

    def _confirm_resume(self, resumed: Row) -> Iterator[DriverEvent]:
        if wrong := settings.differences(self._today, resumed, settings.PERMISSIONS):
            way_out = "restore the earlier settings, or close the session to start afresh"
            message = f"the conversation did not take today's permissions ({wrong}): {way_out}"
            yield StartRefused(message, permanent=True)
            return
        if wrong := settings.differences(self._today, resumed, settings.MODEL_SETTINGS):
            yield Log(f"the resumed conversation kept earlier settings: {wrong}")
        yield self._open(resumed["thread"])
        # Codex reads `developer_instructions` only when a thread starts or is compacted.
        if self._stored.get("instructions", "") != _instructions_checksum(self._config):
            text = self._config.get("developer_instructions") or "(There are none.)"
            preface = "These instructions replace the operator's earlier custom instructions:"
            items = [developer_message(f"{preface}\n\n{text}")]
            self._calls.call(
                "thread/inject_items", label="instructions", threadId=self.thread_id, items=items
            )

    def _open(self, thread: Row) -> ConversationOpened:
        self.thread_id = thread["id"]
        return ConversationOpened(thread["id"], glob.escape(thread["path"]))


def _instructions_checksum(config: Row) -> str:
    text = config.get("developer_instructions")
    return str(zlib.crc32(json.dumps(text).encode())) if text else ""
