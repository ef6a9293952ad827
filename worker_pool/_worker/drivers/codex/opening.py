"""Starts or resumes a thread, by a chain of calls that each wait for the answer to the last.

After `initialize` and `config/read`, a new thread needs `thread/start`. A resume needs a throwaway
`thread/start` that shows today's settings, and `thread/resume` with those.
"""

import glob
import os
import re
from collections.abc import Iterator

from bridge.tail import Row
from worker_pool._ipc.protocol import Bookmark, Log
from worker_pool._records import replace
from worker_pool._worker.drivers.base import (
    CLIENT_INFO,
    ConversationOpened,
    DriverEvent,
    StartRefused,
    instructions_checksum,
)
from worker_pool._worker.drivers.codex import settings
from worker_pool._worker.drivers.codex.calls import LabelledCalls
from worker_pool._worker.drivers.codex.items import developer_message

NO_SUCH_THREAD = re.compile(
    r"^no rollout found|^invalid (session|thread) id"
    r"|rollout at .* (is empty|does not start with session metadata)$"
)
BAD_SETUP = re.compile(r"required MCP server|(failed to (load|read)|invalid) configuration")
"""A second start would not mend these errors. Codex has already waited for a required server."""


class ThreadOpener:
    def __init__(
        self, calls: LabelledCalls, cwd: str, resume: Bookmark | None, stored: dict[str, str]
    ) -> None:
        """`stored` is the driver's `settings`, which say what instructions the thread has."""
        self.user_agent: str | None = None
        self.thread_id = ""
        self.instructions = ""
        """The session's instructions, which follow those of the configuration."""
        self._calls, self._cwd, self._resume, self._stored = calls, cwd, resume, stored
        self._args: list[str] = []
        self._config: Row = {}
        self._own_params: Row = {}
        self._new_thread: Row = {}
        """The settings that a new thread would get, as `thread/start` returns them."""

    def begin(self, args: list[str]) -> None:
        self._args = args
        # Codex takes a permission profile at a resume only from a client of its experimental API.
        self._calls.call(
            "initialize", clientInfo=CLIENT_INFO, capabilities={"experimentalApi": True}
        )

    def result(self, label: str, result: Row) -> Iterator[DriverEvent]:
        call = self._calls.call
        match label:
            case "initialize":
                self.user_agent = result.get("userAgent")
                self._calls.notify("initialized")
                call("config/read", cwd=os.path.realpath(self._cwd))
                call("hooks/list")
                call("skills/list")
            case "config/read" if self._resume:
                self._keep_config(result["config"])
                call("thread/start", label="probe", **settings.probe_params(self._config))
            case "config/read":
                self._keep_config(result["config"])
                self._stored["instructions"] = _checksum(self._config)
                if _replaces_base_instructions(self._config):
                    self._stored["base_instructions"] = "replaced"
                # Given a `cwd` here, Codex may add it to config.toml as a trusted project.
                call("thread/start", config=settings.thread_config(self._args), **self._own_params)
            case "hooks/list" if settings.BYPASS_HOOK_TRUST not in self._args:
                yield from _skipped_hooks(result)
            case "probe":
                self._new_thread = result
                call("thread/unsubscribe", threadId=result["thread"]["id"])
                self._call_resume("thread/resume")
            case "thread/unarchive":
                self._call_resume("unarchived")
            case "thread/start":
                yield self._open(result["thread"])
            case "thread/resume" | "unarchived":
                yield from self._confirm_resume(result)
            case "instructions":
                self._stored["instructions"] = _checksum(self._config)

    def error(self, label: str, message: str) -> Iterator[DriverEvent]:
        refusal = StartRefused(message, permanent=bool(BAD_SETUP.search(message)))
        match label:
            case "initialize" | "config/read" | "thread/start" | "probe" | "thread/unarchive":
                yield refusal
            case "thread/resume" if self._resume and "is archived" in message:
                self._calls.call("thread/unarchive", threadId=self._resume.conversation)
            case "thread/resume" | "unarchived":
                yield replace(refusal, lost=bool(NO_SUCH_THREAD.search(message)))
            case "instructions":
                yield Log("Codex did not take the new developer_instructions")

    def _keep_config(self, config: Row) -> None:
        self._config = config
        if self.instructions:
            text = f"{config.get('developer_instructions') or ''}\n\n{self.instructions}".strip()
            config["developer_instructions"] = self._own_params["developerInstructions"] = text

    def _call_resume(self, label: str) -> None:
        assert self._resume
        params = settings.resume_params(self._new_thread, self._config, self._args)
        params |= {"threadId": self._resume.conversation, "excludeTurns": True}
        self._calls.call("thread/resume", label, **params, **self._own_params)

    def _confirm_resume(self, resumed: Row) -> Iterator[DriverEvent]:
        if wrong := settings.differences(self._new_thread, resumed, settings.PERMISSIONS):
            way_out = "restore the earlier settings, or close the session to start afresh"
            message = f"the conversation did not take today's permissions ({wrong}): {way_out}"
            yield StartRefused(message, permanent=True)
            return
        if wrong := settings.differences(self._new_thread, resumed, settings.MODEL_SETTINGS):
            yield Log(f"the resumed conversation kept earlier settings: {wrong}")
        if "base_instructions" in self._stored and not _replaces_base_instructions(self._config):
            yield Log("the resumed conversation kept the model_instructions_file it began with")
        yield self._open(resumed["thread"])
        # Codex reads `developer_instructions` only when a thread starts or is compacted.
        if self._stored.get("instructions", "") != _checksum(self._config):
            text = self._config.get("developer_instructions") or "(There are none.)"
            preface = "These instructions replace the operator's earlier custom instructions:"
            items = [developer_message(f"{preface}\n\n{text}")]
            self._calls.call(
                "thread/inject_items", label="instructions", threadId=self.thread_id, items=items
            )

    def _open(self, thread: Row) -> ConversationOpened:
        self.thread_id = thread["id"]
        return ConversationOpened(thread["id"], glob.escape(thread["path"]))


def refuse_own_sandbox(new_thread: Row) -> Iterator[StartRefused]:
    """With no user namespaces, Codex's own sandbox fails every command."""
    if new_thread["sandbox"]["type"] not in ("dangerFullAccess", "externalSandbox"):
        problem = "its own sandbox needs user namespaces, which this machine lacks: allow them, or"
        cure = 'set sandbox_mode="danger-full-access", which leaves it confined by the pool'
        yield StartRefused(f"{problem} {cure}", permanent=True)


def _skipped_hooks(listed: Row) -> Iterator[Log]:
    """Codex says nothing when it skips a hook that is new, or has changed since it was trusted."""
    hooks = [hook for folder in listed["data"] for hook in folder["hooks"] if hook["enabled"]]
    skipped = {one["eventName"] for one in hooks if one["trustStatus"] in ("modified", "untrusted")}
    if skipped:
        events = ", ".join(sorted(skipped))
        yield Log(f"Codex skips hooks that are not trusted ({events}): review them with /hooks")


def _replaces_base_instructions(config: Row) -> bool:
    return bool(config.get("model_instructions_file") or config.get("instructions"))


def _checksum(config: Row) -> str:
    return instructions_checksum(config.get("developer_instructions"))
