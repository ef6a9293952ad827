"""The transactions of delivery, on a database in memory."""

import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from worker_pool import Delivery, DeliveryStatus, HandleNotFound, InvalidRequest, QueueFull
from worker_pool._delivery import storage
from worker_pool._delivery.storage import Selection
from worker_pool._host.runtime import transactions
from worker_pool._ipc.protocol import Bookmark, TurnResult
from worker_pool._store import messages, outbox, previews, sessions, tables, turns
from worker_pool._store.schema import MIGRATIONS

SENT, FAILED = DeliveryStatus.SENT, DeliveryStatus.FAILED


class SessionRows:
    """One session's rows, moved along as the pool would."""

    def __init__(self, db, id):
        self.db, self.id = db, id
        self.session = self.open("route")

    def open(self, route):
        new = sessions.NewSession(self.id, "demo", "/", route, "null")
        return sessions.create(self.db, new, lambda _: False).number

    def begin(self, proactive=False):
        id = uuid.uuid4().hex
        new = turns.NewTurn(id, id, "hi", proactive=proactive)
        turn = turns.add(self.db, self.session, new).number
        self.turn_id, self.prompt = (
            id,
            transactions.dispatch(self.db, self.session, id, [turn], 1, Path).text,
        )
        return turn

    def end(self, turn, *pieces, outcome="replied", has_sink=True):
        result = TurnResult(outcome, "".join(pieces))
        return transactions.record_outcome(
            self.db, self.session, turn, result, None, pieces, has_sink=has_sink
        )

    def post(self, *pieces, turn=None, final=False):
        kind = "interim" if turn else "host"
        return storage.queue_messages(self.db, self.session, turn, kind, list(pieces), final)

    def take(self, selection=Selection.ALL):
        return storage.take_next(self.db, self.session, selection)

    def settle(self, *statuses):
        for status in statuses:
            settled = storage.settle(self.db, self.session, self.take(), status, "p")
        return settled

    def rest(self):
        self.db.execute("UPDATE outbox SET for_sink = 0")
        return [one.delivery.status for one in storage.settle_all(self.db, self.session)]

    def noticed(self):
        self.begin()
        return [int(line.split("(m")[1].split(")")[0]) for line in self.prompt.split("\n")[:-2]]


@pytest.fixture
def chat():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        db.executescript("PRAGMA foreign_keys = ON;" + "".join(MIGRATIONS))
        SessionRows(db, "another").post("none of ours")
        yield SessionRows(db, "chat")


def test_a_turns_messages_come_in_order_and_then_its_end(chat):
    chat.end(chat.begin(), "a", "b")
    first = chat.take().content
    assert (first.kind, first.text, first.part, first.parts) == ("reply", "a", 1, 2)
    delivery = Delivery(handle="m1", status=SENT, platform_id="p")
    assert chat.settle(SENT) == [storage.SettledMessage(chat.turn_id, delivery)]
    chat.settle(FAILED)
    end = chat.take()
    assert (end.content.text, end.row.route, end.suppressed) == ("ab", "route", False)
    assert chat.settle(SENT) == []
    assert chat.take() is None


def test_messages_can_be_taken_past_a_turns_end(chat):
    chat.end(chat.begin(), outcome="silent")
    chat.post("note")
    assert chat.take().content.outcome == "silent"
    assert chat.take(Selection.MESSAGES).content.kind == "host"


def test_turn_ends_that_no_sink_wants_are_dropped_unless_they_have_a_preview(chat):
    chat.end(chat.begin(), outcome="silent")
    chat.end(turn := chat.begin(), outcome="silent")
    previews.save(chat.db, chat.session, turn, previews.PreviewRow("route", "p"))
    chat.end(chat.begin(), "a")
    discard = chat.take(Selection.DROP_TURN_ENDS)
    assert (discard.row.turn, discard.preview.platform_id) == (turn, "p")
    how = (storage.SendResult(SENT), Selection.DROP_TURN_ENDS)
    _, message = storage.settle_and_take(chat.db, chat.session, discard, *how)
    assert (message.content.text, message.row.is_last) == ("a", False)
    (settled,), following = storage.settle_and_take(chat.db, chat.session, message, *how)
    assert (settled.delivery.status, following, chat.take()) == (SENT, None, None)


def test_a_message_counts_as_offered_unless_the_sink_put_it_back(chat):
    chat.post("a")
    first = chat.take()
    outbox.put_back(chat.db, first.row)
    second, third = chat.take(), chat.take()
    assert [(p.row.offered, p.row.tries) for p in (first, second, third)] == [
        (False, 0),
        (False, 1),
        (True, 1),
    ]


def test_a_full_outbox_refuses_a_send_but_no_reply(chat, monkeypatch):
    monkeypatch.setattr(storage, "MAX_WAITING_MESSAGES", 2)
    assert chat.post("a") + chat.post("b") == [1, 2]
    with pytest.raises(QueueFull, match="2 messages are waiting"):
        chat.post("c")
    chat.end(chat.begin(), "reply")
    assert chat.rest() == ["sent"] * 3


def test_the_sent_log_holds_what_was_sent_and_not_recalled(chat):
    chat.post("sent", "failed", "recalled", "waiting")
    chat.settle(SENT, FAILED, SENT)
    messages.recall(chat.db, chat.session, 3)
    sent = storage.find_sent(chat.db, chat.session, 1)
    assert (sent.text, sent.route, sent.platform_id) == ("sent", "route", "p")
    for handle in (2, 3, 4, 5):
        with pytest.raises(HandleNotFound, match=f"m{handle}"):
            storage.find_sent(chat.db, chat.session, handle)
    for handle in (3, 5):
        with pytest.raises(HandleNotFound, match=f"m{handle}"):
            storage.queue_again(chat.db, chat.session, handle)


def test_a_closed_conversations_last_message_is_not_sent_again_to_the_next(chat):
    chat.post("private")
    chat.settle(FAILED)
    sessions.close(chat.db, chat.session)
    chat.open("another route")
    with pytest.raises(HandleNotFound, match="m1 is of a conversation that was closed"):
        storage.queue_again(chat.db, chat.session, 1)


def test_asking_twice_sends_a_failed_message_once_and_a_sent_one_not_at_all(chat):
    chat.post("sent", "failed")
    chat.settle(SENT, FAILED)
    for handle in (1, 2, 2):
        assert storage.queue_again(chat.db, chat.session, handle) == [handle]
    assert chat.rest() == ["sent"]
    assert chat.noticed() == []


@pytest.mark.parametrize(
    ("final", "said", "statuses", "reply"),
    [
        (True, ["x", "y"], [SENT, SENT], "suppressed"),
        (True, ["x", "y"], [SENT, FAILED], "sent"),
        (False, ["x", "y"], [SENT, SENT], "sent"),
        (False, ["ab", "c"], [SENT, SENT], "suppressed"),
    ],
)
def test_a_reply_is_suppressed_whole_or_not_at_all(chat, final, said, statuses, reply):
    turn = chat.begin()
    chat.post(*said, turn=turn, final=final)
    chat.end(turn, "a", "b", "c")
    chat.settle(*statuses)
    assert chat.rest() == [reply] * 3


def test_recalling_a_final_message_halfway_does_not_send_half_a_reply(chat):
    turn = chat.begin()
    chat.post("final", turn=turn, final=True)
    chat.end(turn, "a", "b")
    chat.settle(SENT, DeliveryStatus.SUPPRESSED)
    messages.recall(chat.db, chat.session, 1)
    assert chat.rest() == ["suppressed"]


def test_only_a_reply_is_suppressed_and_only_until_it_is_asked_for(chat):
    turn = chat.begin()
    chat.post("final", turn=turn, final=True)
    chat.post("more", turn=turn)
    chat.end(turn, "reply")
    assert chat.rest() == ["sent", "sent", "suppressed"]
    assert chat.noticed() == []
    storage.queue_again(chat.db, chat.session, 3)
    assert chat.rest() == ["sent"]


def test_the_newest_twenty_notices_are_kept(chat):
    chat.post(*"x" * 22)
    chat.settle(*[FAILED, DeliveryStatus.UNCONFIRMED] * 11)
    assert chat.noticed() == list(range(3, 23))


def test_a_turn_clears_only_the_notices_that_it_read(chat):
    chat.post("before", "during")
    chat.settle(FAILED)
    turn = chat.begin()
    chat.settle(FAILED)
    chat.end(turn, outcome="silent")
    assert chat.noticed() == [2]


@pytest.mark.parametrize("outcome", ["limited", "failed", "interrupted"])
def test_a_turn_that_went_wrong_clears_no_notice(chat, outcome):
    chat.post("x")
    chat.settle(FAILED)
    chat.end(chat.begin(), outcome=outcome)
    assert chat.noticed() == [1]


def test_a_proactive_prompt_neither_reads_nor_clears_a_notice(chat):
    chat.post("x")
    chat.settle(FAILED)
    chat.end(chat.begin(proactive=True), "ok")
    assert chat.prompt == "hi"
    assert chat.noticed() == [1]


def test_a_closed_conversations_messages_keep_its_route_and_leave_the_next_no_notice(chat):
    chat.post("failed before", "waiting")
    chat.settle(FAILED)
    sessions.close(chat.db, chat.session)
    chat.post("a last word")
    chat.open("elsewhere")
    for _ in range(2):
        assert chat.take().row.route == "route"
        chat.settle(FAILED)
    assert chat.noticed() == []


def test_a_deleted_session_takes_no_message_and_no_late_result(chat):
    chat.post("x")
    item = chat.take()
    while tables.delete_some_rows(chat.db, chat.session, most=200):
        pass
    assert storage.settle(chat.db, chat.session, item, FAILED, None) == []
    assert not outbox.put_back(chat.db, item.row)
    with pytest.raises(InvalidRequest, match="deleted"):
        chat.post("y")


@pytest.mark.parametrize(("final", "status"), [(False, "sent"), (True, "suppressed")])
def test_with_no_sink_a_reply_settles_with_its_outcome(final, status, chat):
    outbox.record_sink(chat.db, has_sink=False)
    turn = chat.begin()
    chat.post("early", turn=turn, final=final)
    settled = chat.end(turn, "one", "two", has_sink=False).settled
    deliveries = [one.delivery for one in settled]
    assert [one.status for one in deliveries] == ["sent", status, status]
    assert deliveries == messages.deliveries(chat.db, chat.session, [1, 2, 3])
    assert {one.turn_id for one in settled} == {chat.turn_id} and chat.take() is None


def test_the_row_in_memory_follows_the_stored_one(chat):
    row = sessions.find(chat.db, chat.id)
    moved = Bookmark("demo", "id", "*/id.jsonl", "a/id.jsonl", 7)
    for bookmark, usage in [
        (None, None),
        (moved, {"input_tokens": 3, "output_tokens": 2, "cached_tokens": 1}),
        (None, {"input_tokens": 5, "cost_usd": 0.1}),
        (moved, {"cost_usd": 0.2}),
        (None, {}),
    ]:
        result = TurnResult("silent", usage=usage, context_tokens=bookmark and 9)
        outcome = (chat.begin(), result, bookmark, [])
        recorded = transactions.record_outcome(chat.db, chat.session, *outcome, has_sink=True)
        row = row.after_turn(recorded.at, bookmark, recorded.usage, result)
        assert row == sessions.find(chat.db, chat.id)
    assert (row.usage.input_tokens, row.usage.cost_usd) == (8, pytest.approx(0.3))
