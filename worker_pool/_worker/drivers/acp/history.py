"""Finds an agent's own history, keeps a copy beside the journal, and restores it for a resume.

An ACP agent resumes from its own files, and not from the journal. Those files are missing after an
import, in a restored backup, under another HOME, and after the agent's own cleanup.
"""

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import ClassVar

from worker_pool._ipc.protocol import Log, RunCli
from worker_pool._system import files
from worker_pool._worker.drivers.acp.saved_answers import SavedAnswers
from worker_pool._worker.drivers.programs import home_folder

LOCATION = "history"
"""This key of a bookmark's `settings` says where the agent last kept the conversation."""
OUTDATED = "outdated"
"""The copy has a file of this name while it lacks a turn."""


class AgentHistory(ABC):
    """One conversation in one agent's own format. Its methods report a failure as `OSError`."""

    def __init__(self, session_id: str, location: str, copy: str) -> None:
        self.session_id, self.location, self.copy = session_id, location, copy

    @classmethod
    @abstractmethod
    def locate(cls, job: RunCli, session_id: str) -> str | None:
        """Return where this job's agent keeps the conversation, or None if that is not known."""

    @abstractmethod
    def exists(self) -> bool:
        """Return whether the agent has the conversation at this location."""

    def update_settings(self, job: RunCli) -> None:  # noqa: B027 (most agents store none)
        """Clear or replace the settings that the agent has stored, so that today's apply."""

    def last_answers(self, *, prompted: bool) -> SavedAnswers:
        """Return the answers of the last prompted turn, or the last unprompted one, that has any.

        An agent that never begins a turn by itself ignores `prompted`.
        """
        return SavedAnswers()


class CopiedHistory(AgentHistory):
    """A history in a format that the pool can also write."""

    messages_file: ClassVar[str]
    """The name of the file without which the copy is of no use."""

    @abstractmethod
    def update_copy(self) -> None: ...

    @abstractmethod
    def write_back(self, job: RunCli) -> None:
        """Replace the agent's record with the copy, which may have had another id and folder."""

    def save(self) -> str | None:
        """Bring the copy up to date. Return the cause if that fails."""
        try:
            if self.exists():
                self.update_copy()
                files.remove(os.path.join(self.copy, OUTDATED))
                return None
            problem = f"it is not in {self.location}"
        except OSError as error:
            problem = error.strerror or str(error)
        _mark_outdated(self.copy)
        return problem

    def restore(self, job: RunCli, last_location: str | None) -> bool:
        """Write the copy back if the agent lacks its latest state. Return whether that was done."""
        # If the session has run elsewhere since, the agent's record here lacks those turns.
        has_moved = os.path.realpath(last_location or "/") != os.path.realpath(self.location)
        has_copy = has_content(os.path.join(self.copy, self.messages_file))
        if not has_copy or (self.exists() and not has_moved):
            return False
        self.write_back(job)
        return True


class HistoryKeeper:
    """Restores and saves the history during one run of an agent, if its format is known."""

    def __init__(
        self, kind: type[AgentHistory] | None, job: RunCli, copy: str, settings: dict[str, str]
    ) -> None:
        self.missing: str | None = None
        """Why the restored history lacks a turn, if it does."""
        self.followed: AgentHistory | None = None
        """The conversation that the agent has opened, if its history was found."""
        self._kind, self._job, self._copy, self._settings = kind, job, copy, settings
        self._problem: str | None = None

    def find(self, session_id: str) -> AgentHistory | None:
        if self._kind and (location := self._kind.locate(self._job, session_id)):
            return self._kind(session_id, location, self._copy)
        return None

    def prepare(self, session_id: str) -> bool | None:
        """Make the agent's record ready for a resume. Return whether it is there, if known."""
        if (history := self.find(session_id)) is None:
            return None
        last_location = self._settings.get(LOCATION)
        if isinstance(history, CopiedHistory) and history.restore(self._job, last_location):
            is_outdated = os.path.exists(os.path.join(self._copy, OUTDATED))
            self.missing = "it was restored from a copy that lacks a turn" if is_outdated else None
        history.update_settings(self._job)
        return history.exists()

    def follow(self, session_id: str) -> None:
        """Choose the conversation that `save` copies, now that the agent has opened it."""
        self._settings.pop(LOCATION, None)
        with suppress(OSError):
            self.followed = self.find(session_id)
        if self.followed:
            self._settings[LOCATION] = self.followed.location
        else:
            _mark_outdated(self._copy)

    def save(self) -> list[Log]:
        """A failure is logged once, and not again after each turn."""
        earlier = self._problem
        if isinstance(self.followed, CopiedHistory):
            self._problem = self.followed.save()
        elif self._kind and issubclass(self._kind, CopiedHistory):
            self._problem = "it was not found"
        is_new = self._problem not in (None, earlier)
        return [Log(f"the agent's own history can't be copied: {self._problem}")] if is_new else []


def agent_home(job: RunCli, variable: str, default: str) -> str:
    """Return the folder that this variable names, or else `default` under the agent's HOME."""
    return os.path.abspath(job.env.get(variable) or os.path.join(home_folder(job.env), default))


def has_content(path: str) -> bool:
    return files.is_regular(path) and os.path.getsize(path) > 0


def _mark_outdated(copy: str) -> None:
    with suppress(OSError):  # If there is no copy, there is nothing to mark.
        open(os.path.join(copy, OUTDATED), "w").close()
