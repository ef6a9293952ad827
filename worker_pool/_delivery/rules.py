"""The decisions of delivery: when to try again, what to suppress, and what to tell the model."""

import json
from uuid import UUID

from worker_pool._delivery.sink import RetryLater
from worker_pool._results import DeliveryStatus, Outcome
from worker_pool._store.messages import InterimText
from worker_pool._store.notices import Notice
from worker_pool._store.values import handle_name

PAUSE_PER_TRY_S = 0.02
"""The shortest pause grows by this with each try, so that `RetryLater(0)` can't spin."""
QUOTED_CHARS = 80


def retry_delay_s(error: Exception, tries: int, left_s: float) -> float | None:
    """Return the delay before the next try, or None to give up.

    `tries` were refused before the one that raised `error`, and `left_s` of the budget remain.
    """
    if left_s <= 0 or not isinstance(error, RetryLater):
        return None
    return min(max(tries * PAUSE_PER_TRY_S, error.after_s), left_s)


def platform_id(returned: object) -> str | None:
    """Return what the sink returned as an id, or None if it can't be one."""
    if isinstance(returned, bool) or not isinstance(returned, str | int | UUID):
        return None
    try:
        return str(returned).encode().decode()
    except ValueError:  # SQLite refuses a lone surrogate.
        return None


def is_suppressed(reply: str, interim: list[InterimText]) -> bool:
    """Return True if the agent has sent its answer already. A progress note does not count."""
    return any(one.all_sent and (one.final or one.text.strip() == reply.strip()) for one in interim)


def clears_notices(outcome: str) -> bool:
    """True if the model finished the turn, which alone shows that it has read the notices."""
    return outcome in (Outcome.REPLIED, Outcome.SILENT)


def with_notices(prompt: str, notices: list[Notice]) -> str:
    return "\n".join([*map(_notice_line, notices), "", prompt]) if notices else prompt


def _notice_line(notice: Notice) -> str:
    what = "was not delivered"
    if notice.status == DeliveryStatus.UNCONFIRMED:
        what = "may not have been delivered"
    start = json.dumps(notice.text[:QUOTED_CHARS], ensure_ascii=False)
    handle = handle_name(notice.handle)
    return f"[Delivery notice: an earlier message ({handle}) {what} to the chat. It began: {start}]"
