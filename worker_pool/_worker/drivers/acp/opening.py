"""The exchange that opens a conversation: initialize, and then create, resume or load it."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from bridge.tail import Row
from worker_pool._ipc.protocol import Bookmark, RunCli
from worker_pool._worker.drivers.acp.history import HistoryKeeper
from worker_pool._worker.drivers.acp.rpc import (
    AUTH_REQUIRED,
    RESOURCE_NOT_FOUND,
    RpcClient,
    error_text,
    is_response,
)
from worker_pool._worker.drivers.base import StartRefused

PROTOCOL_VERSION = 1
MAX_LIST_PAGES = 1000
REPLAYED = ("user_message_chunk", "agent_message_chunk")


@dataclass(frozen=True)
class SessionReady:
    session_id: str
    missing: str | None = None
    """Why the agent seems to have forgotten the earlier turns, if it does."""


OpeningResult = SessionReady | StartRefused | None
"""None means that the exchange goes on."""


class SessionOpener:
    """Takes each of the agent's messages until the session is open, and so absorbs the replay."""

    def __init__(
        self, rpc: RpcClient, job: RunCli, resume: Bookmark | None, history: HistoryKeeper
    ) -> None:
        self.agent: Row = {}
        """The result of `initialize`."""
        self._rpc, self._files_dir, self._history = rpc, job.files_dir, history
        self._setup: Row = {"cwd": os.path.abspath(job.cwd), "mcpServers": []}
        self._session_id = resume.conversation if resume else None
        self._has_turns = bool(resume and resume.turn_ids)
        self._has_history = False
        """The pool has seen the conversation in the agent's own files."""
        self._awaited: tuple[int, Callable[[Row], OpeningResult]] | None = None
        self._replayed = False
        self._failure = ""
        self._pages = 0
        self._options_to_set: Row = {}

    @property
    def version(self) -> str | None:
        return str((self.agent.get("agentInfo") or {}).get("version") or "") or None

    @property
    def resume_method(self) -> str | None:
        if self._supports("resume"):
            return "session/resume"
        return "session/load" if self._capabilities.get("loadSession") else None

    @property
    def takes_images(self) -> bool:
        return bool((self._capabilities.get("promptCapabilities") or {}).get("image"))

    def start(self) -> None:
        self._call(
            self._initialized,
            "initialize",
            protocolVersion=PROTOCOL_VERSION,
            clientCapabilities={},
            clientInfo={"name": "agent-worker-pool", "version": "1"},
        )

    def take(self, message: Row) -> OpeningResult:
        if self._awaited and is_response(message, self._awaited[0]):
            (_, on_response), self._awaited = self._awaited, None
            try:
                return on_response(message)
            except (AttributeError, LookupError, TypeError):
                return StartRefused("its response does not follow the Agent Client Protocol")
            except OSError as error:
                return StartRefused(f"its files for the session could not be prepared: {error}")
        match message:
            case {"params": {"update": {"sessionUpdate": kind}}} if kind in REPLAYED:
                self._replayed = True
        return None

    def resume_error(self, response: Row) -> Row | None:
        """Return the error of a resume or a load, or None if it worked."""
        return response.get("error")

    def means_no_such_session(self, error: Row) -> bool:
        return error.get("code") == RESOURCE_NOT_FOUND

    def outdated_options(self, resumed: Row) -> Row:
        """Return today's value of each config option that the resumed session has kept."""
        return {}

    @property
    def _capabilities(self) -> Row:
        return self.agent.get("agentCapabilities") or {}

    def _supports(self, capability: str) -> bool:
        """A session capability is an object, which is usually empty."""
        found = (self._capabilities.get("sessionCapabilities") or {}).get(capability)
        return found is not None and found is not False

    def _initialized(self, response: Row) -> OpeningResult:
        if error := response.get("error"):
            return StartRefused(error_text(error))
        self.agent = dict(response["result"])
        if (spoken := self.agent.get("protocolVersion")) != PROTOCOL_VERSION:
            problem = f"it speaks version {spoken} of ACP, and the pool speaks {PROTOCOL_VERSION}"
            return StartRefused(problem, permanent=True)
        if self._files_dir and self._supports("additionalDirectories"):
            os.makedirs(self._files_dir, 0o700, exist_ok=True)
            self._setup["additionalDirectories"] = [self._files_dir]
        if self._session_id is None:
            self._call(self._created, "session/new", **self._setup)
        elif self.resume_method:
            self._has_history = self._history.prepare(self._session_id)
            self._resume()
        else:
            return StartRefused("it can neither resume nor load a conversation", lost=True)
        return None

    def _created(self, response: Row) -> OpeningResult:
        if error := response.get("error"):
            return _refusal(error)
        if not isinstance(session_id := response["result"]["sessionId"], str):
            raise TypeError
        return SessionReady(session_id)

    def _resume(self) -> None:
        assert self.resume_method
        self._call(self._resumed, self.resume_method, sessionId=self._session_id, **self._setup)

    def _resumed(self, response: Row) -> OpeningResult:
        assert self._session_id is not None
        if not (error := self.resume_error(response)):
            self._options_to_set = self.outdated_options(response.get("result") or {})
            return self._set_next_option({})
        if error.get("code") == AUTH_REQUIRED:
            return _refusal(error)
        # Only a failed attempt makes some agents create the place for a restored history.
        if not self._has_history and self._history.prepare(self._session_id):
            self._has_history = True
            self._resume()
            return None
        self._failure = error_text(error)
        # Some agents store a session only at its first prompt. Until then it has nothing to lose.
        if self.means_no_such_session(error) or not self._has_turns:
            return StartRefused(self._failure, lost=True)
        if self._has_history or not self._supports("list"):
            return StartRefused(self._failure)
        self._call(self._listed, "session/list")
        return None

    def _set_next_option(self, last_response: Row) -> OpeningResult:
        assert self._session_id is not None
        if error := last_response.get("error"):
            return StartRefused(f"it kept a setting of an earlier start: {error_text(error)}")
        if self._options_to_set:
            id, value = self._options_to_set.popitem()
            option = {"sessionId": self._session_id, "configId": id, "value": value}
            self._call(self._set_next_option, "session/set_config_option", **option)
            return None
        if self.resume_method == "session/load" and self._has_turns and not self._replayed:
            return SessionReady(self._session_id, "the agent loaded it with no earlier turn")
        return SessionReady(self._session_id, self._history.missing)

    def _listed(self, response: Row) -> OpeningResult:
        """After an error that names no cause, only a whole list shows that a session is gone."""
        self._pages += 1
        if response.get("error") or any(map(self._is_ours, response["result"]["sessions"])):
            return StartRefused(self._failure)
        if not (cursor := response["result"].get("nextCursor")):
            return StartRefused(f"it lists no such session here: {self._failure}", lost=True)
        if self._pages == MAX_LIST_PAGES:
            return StartRefused(self._failure)
        self._call(self._listed, "session/list", cursor=cursor)
        return None

    def _is_ours(self, listed: Row) -> bool:
        return bool(listed["sessionId"] == self._session_id)

    def _call(
        self, on_response: Callable[[Row], OpeningResult], method: str, **params: object
    ) -> None:
        self._awaited = self._rpc.call(method, **params), on_response


def _refusal(error: Row) -> StartRefused:
    if error.get("code") == AUTH_REQUIRED:
        cure = "log in with the agent's own command, or give it a key in `env`"
        return StartRefused(f"{error_text(error)}: {cure}", permanent=True)
    return StartRefused(error_text(error))
