"""Delivers the messages that a model sends the person during its turn, each of them once.

A pool with a sink posts each as an `interim` message. It hears of one at once and again with the
turn's result, and knows it by the message's key. A pool with no sink has only the reply to put
them in.
"""

import uuid

from worker_pool._delivery import storage
from worker_pool._delivery.sink import MessageKind
from worker_pool._ipc.protocol import TurnResult
from worker_pool._records import replace
from worker_pool._results import Outcome
from worker_pool._store import messages
from worker_pool._store.store import Db


def queue(db: Db, session: int, turn: int | None, id: str, pieces: storage.Pieces) -> None:
    key = str(uuid.uuid5(uuid.NAMESPACE_OID, id))
    if not messages.has_recent_key(db, session, key):
        first, *_ = storage.queue_text(db, session, turn, MessageKind.INTERIM, pieces)
        messages.set_key(db, session, first, key)


def put_in_reply(result: TurnResult) -> TurnResult:
    if not result.asides or result.outcome not in (Outcome.REPLIED, Outcome.SILENT):
        return result
    text = "\n\n".join(filter(None, [*result.asides.values(), result.text]))
    return replace(result, outcome=Outcome.REPLIED, text=text, asides={})
