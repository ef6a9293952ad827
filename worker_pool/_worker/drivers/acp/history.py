"""Finds an agent's own history in its session's home. It resumes from that alone."""

from abc import ABC, abstractmethod

from worker_pool._ipc.protocol import RunCli
from worker_pool._worker.drivers.acp.saved_answers import SavedAnswers


class AgentHistory(ABC):
    """One conversation in one agent's own format. Its methods report a failure as `OSError`."""

    def __init__(self, session_id: str, location: str) -> None:
        self.session_id, self.location = session_id, location

    @classmethod
    @abstractmethod
    def locate(cls, job: RunCli, session_id: str) -> str | None:
        """Return where this job's agent keeps the conversation, or None if that is not known."""

    @abstractmethod
    def exists(self) -> bool:
        """Return whether the agent has the conversation at this location."""

    def is_torn(self) -> bool:
        """Return whether a row was cut short, as by a full disk, so that the agent will drop it."""
        return False

    def update_settings(self, job: RunCli) -> None:  # noqa: B027 (most agents store none)
        """Clear or replace the settings that the agent has stored, so that today's apply."""

    def last_answers(self, *, prompted: bool) -> SavedAnswers:
        """Return the answers of the last prompted turn, or the last unprompted one, that has any.

        An agent that never begins a turn by itself ignores `prompted`.
        """
        return SavedAnswers()
