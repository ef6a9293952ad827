"""Delivers the messages that a model sends the person during its turn, each of them once.

A pool with a sink posts each as an `interim` message. It hears of one at once and again with the
turn's result, and knows it by its id. With no sink, or in a turn that stays out of the chat, there
is only the reply to put them in.
"""

from worker_pool._delivery import storage
from worker_pool._delivery.sink import MessageKind
from worker_pool._ipc.protocol import TurnResult
from worker_pool._records import replace
from worker_pool._results import Outcome
from worker_pool._store import messages
from worker_pool._store.store import Db


def queue(db: Db, session: int, turn: int | None, id: str, pieces: storage.Pieces) -> None:
    if not messages.of_call(db, session, call := f"aside {id}"):
        handles = storage.queue_text(db, session, turn, MessageKind.INTERIM, pieces)
        messages.set_call(db, session, handles, call)


def put_in_reply(result: TurnResult) -> TurnResult:
    if not result.asides or result.outcome not in (Outcome.REPLIED, Outcome.SILENT):
        return result
    text = "\n\n".join(filter(None, [*result.asides.values(), result.text]))
    return replace(result, outcome=Outcome.REPLIED, text=text, asides={})
