"""The exchange that opens a conversation: initialize, and then create, resume or load it."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from bridge.tail import SHAPE_ERRORS, Row
from worker_pool._ipc.protocol import Bookmark, RunCli
from worker_pool._records import record
from worker_pool._worker.drivers.acp.history import AgentHistory
from worker_pool._worker.drivers.base import CLIENT_INFO, TOOL_SERVER, StartRefused, relay_command
from worker_pool._worker.drivers.rpc import (
    AUTH_REQUIRED,
    RESOURCE_NOT_FOUND,
    RpcClient,
    error_text,
    is_response,
)

PROTOCOL_VERSION = 1
MAX_LIST_PAGES = 1000
REPLAYED = ("user_message_chunk", "agent_message_chunk")


@record
class SessionReady:
    session_id: str
    missing: str | None = None
    """Why the agent seems to have forgotten the earlier turns, if it does."""


OpeningResult = SessionReady | StartRefused | None
"""None means that the exchange goes on."""


class SessionOpener:
    """Takes every message until the session is open, including the old turns that a load sends."""

    max_listed: ClassVar[int | None] = None
    """The agent's list of sessions stops at this length, with nothing to show that it does."""
    asks_for_model: ClassVar[bool] = True
    """False if the agent is given its model at its start."""

    def __init__(
        self,
        rpc: RpcClient,
        job: RunCli,
        resume: Bookmark | None,
        history_type: type[AgentHistory] | None,
    ) -> None:
        self.agent: Row = {}
        """The result of `initialize`."""
        self._rpc, self._job, self._history_type = rpc, job, history_type
        self.setup: Row = {"cwd": job.cwd, "mcpServers": []}
        if job.tools:
            program, args = relay_command(job)
            server = {"name": TOOL_SERVER, "command": program, "args": args, "env": []}
            self.setup["mcpServers"].append(server)
        self._session_id = resume.conversation if resume else None
        self._has_turns = bool(resume and resume.turn_ids)
        self._has_history: bool | None = None
        """Whether the agent's own files hold the conversation, or None if the pool can't tell."""
        self._awaited: tuple[int, Callable[[Row], OpeningResult]] | None = None
        self._replayed = self._is_torn = False
        self._failure = ""
        self._pages = self._listed_count = 0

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
        self.call(
            self._initialized,
            "initialize",
            protocolVersion=PROTOCOL_VERSION,
            clientCapabilities={},
            clientInfo=CLIENT_INFO,
        )

    def take(self, message: Row) -> OpeningResult:
        if self._awaited and is_response(message, self._awaited[0]):
            (_, on_response), self._awaited = self._awaited, None
            try:
                return on_response(message)
            except SHAPE_ERRORS:
                return StartRefused("its response does not follow the Agent Client Protocol")
            except OSError as error:
                return StartRefused(f"its files for the session could not be prepared: {error}")
        match message:
            case {"params": {"update": {"sessionUpdate": kind}}} if kind in REPLAYED:
                self._replayed = True
        return None

    def find_history(self, session_id: str) -> AgentHistory | None:
        kind = self._history_type
        location = kind.locate(self._job, session_id) if kind else None
        return kind(session_id, location) if kind and location else None

    def resume_error(self, response: Row) -> Row | None:
        """Return the error of a resume or a load, or None if it worked."""
        return response.get("error")

    def means_no_such_session(self, error: Row) -> bool:
        return error.get("code") == RESOURCE_NOT_FOUND

    def apply_current_settings(self, resumed: Row) -> OpeningResult:
        """Replace the settings that a resumed session has kept. This ends in `set_options`."""
        return self._choose_model(resumed)

    def _choose_model(self, session: Row) -> OpeningResult:
        if not (self._job.model and self.asks_for_model):
            return self.set_options({})
        for option in session.get("configOptions") or ():
            if option.get("category") == "model":
                return self.set_options({option["id"]: self._job.model})
        choice = {"sessionId": self._session_id, "modelId": self._job.model}
        self.call(partial(self.set_options, {}), "session/set_model", **choice)
        return None

    def set_options(self, options: Row, last_response: Row | None = None) -> OpeningResult:
        """Set these config options one after another, and then report the session as ready."""
        assert self._session_id is not None
        if last_response and (error := last_response.get("error")):
            return StartRefused(f"it did not take a setting: {error_text(error)}")
        if options:
            (id, value), *rest = options.items()
            option = {"sessionId": self._session_id, "configId": id, "value": value}
            self.call(partial(self.set_options, dict(rest)), "session/set_config_option", **option)
            return None
        if self.resume_method == "session/load" and self._has_turns and not self._replayed:
            return SessionReady(self._session_id, "the agent loaded it with no earlier turn")
        if self._is_torn:
            return SessionReady(self._session_id, "a row of the agent's history was cut short")
        return SessionReady(self._session_id)

    def call(self, then: Callable[[Row], OpeningResult], method: str, **params: object) -> None:
        """Send a request, whose response will go to `then`."""
        self._awaited = self._rpc.call(method, **params), then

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
        if self._job.files_dir and self._supports("additionalDirectories"):
            self.setup["additionalDirectories"] = [self._job.files_dir]
        # No method is chosen unasked, since some open a browser.
        if (method := self._job.auth_method) is None:
            return self._open_session()
        self.call(self._authenticated, "authenticate", methodId=method)
        return None

    def _authenticated(self, response: Row) -> OpeningResult:
        if error := response.get("error"):
            cause = f"auth_method {self._job.auth_method!r} failed: {error_text(error)}"
            return StartRefused(f"{cause}. Its methods are: {self._auth_methods or 'none'}")
        return self._open_session()

    @property
    def _auth_methods(self) -> str:
        return ", ".join(str(method["id"]) for method in self.agent.get("authMethods") or ())

    def _open_session(self) -> OpeningResult:
        if self._session_id is None:
            self.call(self._created, "session/new", **self.setup)
        elif self.resume_method:
            if history := self.find_history(self._session_id):
                history.update_settings(self._job)
                self._has_history = history.exists()
                self._is_torn = self._has_history and history.is_torn()
            self._resume()
        else:
            return StartRefused("it can neither resume nor load a conversation", lost=True)
        return None

    def _created(self, response: Row) -> OpeningResult:
        if error := response.get("error"):
            return self._refusal(error)
        if not isinstance(session_id := response["result"]["sessionId"], str):
            raise TypeError
        self._session_id = session_id
        return self._choose_model(response["result"])

    def _resume(self) -> None:
        assert self.resume_method
        self.call(self._resumed, self.resume_method, sessionId=self._session_id, **self.setup)

    def _resumed(self, response: Row) -> OpeningResult:
        assert self._session_id is not None
        if not (error := self.resume_error(response)):
            return self.apply_current_settings(response.get("result") or {})
        if error.get("code") == AUTH_REQUIRED:
            return self._refusal(error)
        self._failure = error_text(error)
        # Some agents store a session only at its first prompt. Until then it has nothing to lose.
        if self.means_no_such_session(error) or not self._has_turns:
            return StartRefused(self._failure, lost=True)
        if self._has_history or not self._supports("list"):
            return StartRefused(self._failure)
        self.call(self._listed, "session/list")
        return None

    def _listed(self, response: Row) -> OpeningResult:
        """After an error that names no cause, only a whole list shows that a session is gone."""
        self._pages += 1
        if response.get("error") or any(map(self._is_ours, response["result"]["sessions"])):
            return StartRefused(self._failure)
        self._listed_count += len(response["result"]["sessions"])
        if not (cursor := response["result"].get("nextCursor")):
            may_be_cut = self.max_listed and self._listed_count >= self.max_listed
            if may_be_cut and self._has_history is None:
                return StartRefused(self._failure)
            return StartRefused(f"it lists no such session here: {self._failure}", lost=True)
        if self._pages == MAX_LIST_PAGES:
            return StartRefused(self._failure)
        self.call(self._listed, "session/list", cursor=cursor)
        return None

    def _is_ours(self, listed: Row) -> bool:
        return bool(listed["sessionId"] == self._session_id)

    def _refusal(self, error: Row) -> StartRefused:
        if error.get("code") != AUTH_REQUIRED:
            return StartRefused(error_text(error))
        cure = "log in with the agent's own command, or give it a key in `env`"
        if methods := self._auth_methods:
            cure += f". It may also need an `auth_method`, which is one of: {methods}"
        return StartRefused(f"{error_text(error)}: {cure}", permanent=True)
