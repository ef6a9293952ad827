"""The transactions of delivery, on a database in memory."""

import sqlite3
import uuid
from contextlib import closing

import pytest

from worker_pool import Delivery, DeliveryStatus, HandleNotFound, InvalidRequest, QueueFull
from worker_pool._delivery import ledger
from worker_pool._host.runtime import transactions
from worker_pool._ipc.protocol import TurnResult
from worker_pool._store import messages, outbox, sessions, turns
from worker_pool._store.schema import MIGRATIONS

SENT, FAILED = DeliveryStatus.SENT, DeliveryStatus.FAILED


class Books:
    """One session's rows, moved along as the pool would."""

    def __init__(self, db, id):
        self.db, self.id = db, id
        self.session = self.open("route")

    def open(self, route):
        new = sessions.NewSession(self.id, "demo", "/", route, "null")
        return sessions.create(self.db, new).number

    def begin(self, proactive=False):
        id = uuid.uuid4().hex
        new = turns.NewTurn(id, id, "hi", proactive=proactive)
        turn = turns.add(self.db, self.session, new).number
        self.turn_id, self.prompt = id, transactions.dispatch(self.db, self.session, turn, 1)
        return turn

    def end(self, turn, *pieces, outcome="replied"):
        ending = TurnResult(outcome, "".join(pieces))
        transactions.settle(self.db, self.session, turn, ending, None, pieces, has_sink=True)

    def post(self, *pieces, turn=None, final=False):
        kind = "interim" if turn else "host"
        return ledger.post(self.db, self.session, turn, kind, pieces, final)

    def take(self, **how):
        return ledger.take(self.db, self.session, **how)

    def settle(self, *statuses):
        for status in statuses:
            receipts = ledger.settle(self.db, self.session, self.take(), status, "p")
        return receipts

    def rest(self):
        return [receipt.delivery.status for receipt in ledger.settle_all(self.db, self.session)]

    def noticed(self):
        self.begin()
        return [int(line.split("(m")[1].split(")")[0]) for line in self.prompt.split("\n")[:-2]]


@pytest.fixture
def books():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        db.executescript("PRAGMA foreign_keys = ON;" + "".join(MIGRATIONS))
        Books(db, "another").post("none of ours")
        yield Books(db, "chat")


def test_a_turns_messages_come_in_order_and_then_its_end(books):
    books.end(books.begin(), "a", "b")
    first = books.take().content
    assert (first.kind, first.text, first.part, first.parts) == ("reply", "a", 1, 2)
    delivery = Delivery(handle="m1", status=SENT, platform_id="p")
    assert books.settle(SENT) == [ledger.Receipt(books.turn_id, delivery)]
    books.settle(FAILED)
    end = books.take()
    assert (end.content.text, end.owed.route, end.suppressed) == ("ab", "route", False)
    assert books.settle(SENT) == []
    assert books.take() is None


def test_messages_can_be_taken_past_a_turns_end(books):
    books.end(books.begin(), outcome="silent")
    books.post("note")
    assert books.take().content.outcome == "silent"
    assert books.take(messages_only=True).content.kind == "host"


def test_a_message_counts_as_offered_unless_the_sink_put_it_back(books):
    books.post("a")
    first = books.take()
    outbox.put_back(books.db, first.owed)
    second, third = books.take(), books.take()
    assert [(p.owed.offered, p.owed.tries) for p in (first, second, third)] == [
        (False, 0),
        (False, 1),
        (True, 1),
    ]


def test_a_full_outbox_refuses_a_send_but_no_reply(books, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_WAITING_MESSAGES", 2)
    assert books.post("a") + books.post("b") == [1, 2]
    with pytest.raises(QueueFull, match="2 messages are waiting"):
        books.post("c")
    books.end(books.begin(), "reply")
    assert books.rest() == ["sent"] * 3


def test_the_sent_log_holds_what_was_sent_and_not_recalled(books):
    books.post("sent", "failed", "recalled", "waiting")
    books.settle(SENT, FAILED, SENT)
    messages.recall(books.db, books.session, 3)
    sent = ledger.find_sent(books.db, books.session, 1)
    assert (sent.text, sent.route, sent.platform_id) == ("sent", "route", "p")
    for handle in (2, 3, 4, 5):
        with pytest.raises(HandleNotFound, match=f"m{handle}"):
            ledger.find_sent(books.db, books.session, handle)
    for handle in (3, 5):
        with pytest.raises(HandleNotFound, match=f"m{handle}"):
            ledger.post_again(books.db, books.session, handle)


def test_a_closed_conversations_last_message_is_not_sent_again_to_the_next(books):
    books.post("private")
    books.settle(FAILED)
    sessions.close(books.db, books.session)
    books.open("another route")
    with pytest.raises(HandleNotFound, match="m1 is of a conversation that was closed"):
        ledger.post_again(books.db, books.session, 1)


def test_asking_twice_sends_a_failed_message_once_and_a_sent_one_not_at_all(books):
    books.post("sent", "failed")
    books.settle(SENT, FAILED)
    for handle in (1, 2, 2):
        assert ledger.post_again(books.db, books.session, handle) == [handle]
    assert books.rest() == ["sent"]
    assert books.noticed() == []


@pytest.mark.parametrize(
    ("final", "said", "statuses", "reply"),
    [
        (True, ["x", "y"], [SENT, SENT], "suppressed"),
        (True, ["x", "y"], [SENT, FAILED], "sent"),
        (False, ["x", "y"], [SENT, SENT], "sent"),
        (False, ["ab", "c"], [SENT, SENT], "suppressed"),
    ],
)
def test_a_reply_is_suppressed_whole_or_not_at_all(books, final, said, statuses, reply):
    turn = books.begin()
    books.post(*said, turn=turn, final=final)
    books.end(turn, "a", "b", "c")
    books.settle(*statuses)
    assert books.rest() == [reply] * 3


def test_recalling_a_final_message_halfway_does_not_send_half_a_reply(books):
    turn = books.begin()
    books.post("final", turn=turn, final=True)
    books.end(turn, "a", "b")
    books.settle(SENT, DeliveryStatus.SUPPRESSED)
    messages.recall(books.db, books.session, 1)
    assert books.rest() == ["suppressed"]


def test_only_a_reply_is_suppressed_and_only_until_it_is_asked_for(books):
    turn = books.begin()
    books.post("final", turn=turn, final=True)
    books.post("more", turn=turn)
    books.end(turn, "reply")
    assert books.rest() == ["sent", "sent", "suppressed"]
    assert books.noticed() == []
    ledger.post_again(books.db, books.session, 3)
    assert books.rest() == ["sent"]


def test_the_newest_twenty_notices_are_kept(books):
    books.post(*"x" * 22)
    books.settle(*[FAILED, DeliveryStatus.UNCONFIRMED] * 11)
    assert books.noticed() == list(range(3, 23))


def test_a_turn_clears_only_the_notices_that_it_read(books):
    books.post("before", "during")
    books.settle(FAILED)
    turn = books.begin()
    books.settle(FAILED)
    books.end(turn, outcome="silent")
    assert books.noticed() == [2]


@pytest.mark.parametrize("outcome", ["limited", "failed", "interrupted"])
def test_a_turn_that_went_wrong_clears_no_notice(books, outcome):
    books.post("x")
    books.settle(FAILED)
    books.end(books.begin(), outcome=outcome)
    assert books.noticed() == [1]


def test_a_proactive_prompt_neither_reads_nor_clears_a_notice(books):
    books.post("x")
    books.settle(FAILED)
    books.end(books.begin(proactive=True), "ok")
    assert books.prompt == "hi"
    assert books.noticed() == [1]


def test_a_closed_conversations_messages_keep_its_route_and_leave_the_next_no_notice(books):
    books.post("failed before", "waiting")
    books.settle(FAILED)
    sessions.close(books.db, books.session)
    books.post("a last word")
    books.open("elsewhere")
    for _ in range(2):
        assert books.take().owed.route == "route"
        books.settle(FAILED)
    assert books.noticed() == []


def test_a_deleted_session_takes_no_message_and_no_late_result(books):
    books.post("x")
    parcel = books.take()
    sessions.delete(books.db, books.session)
    assert ledger.settle(books.db, books.session, parcel, FAILED, None) == []
    assert not outbox.put_back(books.db, parcel.owed)
    with pytest.raises(InvalidRequest, match="deleted"):
        books.post("y")
