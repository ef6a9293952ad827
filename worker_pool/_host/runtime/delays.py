"""Says what holds a session's turn up, where the session's state does not show it."""

import logging
import math
import time

from worker_pool._core.status import Status
from worker_pool._errors import StoreError
from worker_pool._results import ProgressKind

log = logging.getLogger("worker_pool")

LOG_RETRY_EVERY_S = 60
MAX_CAUSE_CHARS = 300


class ProviderRetries:
    """Remembers why a session's CLI is retrying its provider, and logs that now and then."""

    def __init__(self, session_id: str) -> None:
        self.cause: str | None = None
        self._session_id, self._logged_at = session_id, -math.inf

    def on_progress(self, kind: ProgressKind, text: str) -> None:
        if kind is ProgressKind.RETRY:
            self.cause = text[:MAX_CAUSE_CHARS]
            if time.monotonic() >= self._logged_at + LOG_RETRY_EVERY_S:
                self._logged_at = time.monotonic()
                message = "session %r: the CLI is retrying its provider: %r"
                log.warning(message, self._session_id, self.cause)
        elif kind is not ProgressKind.RESET:
            self.cause = None


def explain_delay(status: Status, stalled: StoreError | None, retry: str | None) -> str | None:
    if stalled:
        return f"The session waits for its store, because {stalled}."
    if retry is not None and status.in_turn:
        return f"The CLI is retrying its provider: {retry}"
    if status.missing_agent and (status.queue or status.scheduled):
        return f"Its prompts wait for a pool that has the agent {status.missing_agent!r}."
    if status.draining and status.queue:
        return "The pool is draining, so the session's prompts wait for the next pool."
    if status.in_backlog and status.queue:
        return "The session waits for a slot, behind other sessions whose prompts were due first."
    if status.wants_worker:
        return "The session waits for a slot, because other sessions hold all of max_live."
    if status.retry_at and status.has_work:
        return "The session's CLI failed to start, and is about to be tried again."
    return None
