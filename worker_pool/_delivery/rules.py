"""The decisions of delivery: when to try again, what to suppress, and what to tell the model."""

import json
from uuid import UUID

from worker_pool._delivery.sink import RetryLater
from worker_pool._results import DeliveryStatus, Outcome
from worker_pool._store.messages import InterimText
from worker_pool._store.notices import Notice
from worker_pool._store.values import handle_name

MAX_TRIES = 5
MAX_RETRY_DELAY_S = 3600
QUOTED_CHARS = 80


def retry_delay_s(tries: int, error: Exception) -> float | None:
    """How long to wait after this many tries, the last of which raised this; None to give up."""
    if tries >= MAX_TRIES or not isinstance(error, RetryLater):
        return None
    return min(error.after_s, MAX_RETRY_DELAY_S) if error.after_s > 0 else 0


def platform_id(returned: object) -> str | None:
    """What to keep of all that `send` may return. The message was sent, whatever it is."""
    if isinstance(returned, bool) or not isinstance(returned, str | int | UUID):
        return None
    try:
        return str(returned).encode().decode()
    except ValueError:  # The store takes no lone surrogate.
        return None


def is_suppressed(reply: str, said: list[InterimText]) -> bool:
    """Whether the chat has the answer already. A progress note never hides it."""
    return any(s.all_sent and (s.final or s.text.strip() == reply.strip()) for s in said)


def clears_notices(outcome: str) -> bool:
    """Only a turn that ran its course shows that the model has read them."""
    return outcome in (Outcome.REPLIED, Outcome.SILENT)


def with_notices(prompt: str, notices: list[Notice]) -> str:
    return "\n".join([*map(_notice_line, notices), "", prompt]) if notices else prompt


def _notice_line(notice: Notice) -> str:
    fate = "was not delivered"
    if notice.status == DeliveryStatus.UNCONFIRMED:
        fate = "may not have been delivered"
    start = json.dumps(notice.text[:QUOTED_CHARS], ensure_ascii=False)
    handle = handle_name(notice.handle)
    return f"[Delivery notice: an earlier message ({handle}) {fate} to the chat. It began: {start}]"
