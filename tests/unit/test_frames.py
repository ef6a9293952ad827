"""Messages survive the pipe, however it cuts their bytes."""

from itertools import pairwise

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from worker_pool._ipc.frames import HEADER, Decoder, encode
from worker_pool._ipc.protocol import Bookmark, Prompt, ResultReport, SuspendReady, TurnResult

BOOKMARK = Bookmark("claude", "id", "*.jsonl", "/not-utf-8-\udcff", 2**40, 7)
messages = st.one_of(
    st.just(SuspendReady()),
    st.builds(Prompt, st.text(), st.text()),
    st.text().map(lambda text: ResultReport("key", True, TurnResult("replied", text), BOOKMARK)),
)


@given(st.lists(messages), st.data())
def test_messages_arrive_whole_and_in_order(sent, data):
    stream = b"".join(map(encode, sent))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    decoder = Decoder()
    pieces = [stream[start:end] for start, end in pairwise([0, *cuts, len(stream)])]
    assert [message for piece in pieces for message in decoder.feed(piece)] == sent


@given(messages, messages, st.data())
def test_a_torn_last_frame_is_never_seen(whole, torn, data):
    size = data.draw(st.integers(0, len(encode(torn)) - 1))
    assert Decoder().feed(encode(whole) + encode(torn)[:size]) == [whole]


ATTACH_VERSION_1 = """
    Attach versions limits can_ask results keys
    WorkerLimits flush_budget_s sigterm_after_s sigkill_after_s orphan_grace_s background_grace_s \
        approval_timeout_s stall_timeout_s
    Steer turn_key prompt
    Prompt key text files
    Attachment path media_type
    WithdrawSteer key
    StartStream key
    Committed results
    Interrupt
    StopBackgroundTasks
    ApprovalAnswer id allow reason answers
    Suspend sent_at force despite_background
    Attached version ready activity turn_began_at keys approvals
    Ready cli_pid bookmark context_lost cwd version resumable sandbox
    Bookmark driver conversation pattern path offset check tasks settings turn_ids incomplete \
        turn_count counted_to results late_rows folder
    CliActivity unprompted_turn background
    SignOfLife at
    Streamed kind text wait_s
    ApprovalAsked id tool input_json summary subject questions expires_at
    QuestionAsked text options multiple
    ApprovalWithdrawn id
    ResultReport key prompted result bookmark joined maybe_joined needs_restart
    TurnResult outcome text error_code error_message retry_time usage truncated asides
    Aside turn_key id text
    Busy
    SuspendReady
    ExitReport bookmark unwritten problem permanent cleaned_up unwritten_steers
    Log text
"""
"""A worker of the release that had these messages may be running, so never edit them."""


def frame_by_name(name, values):
    body = msgpack.packb(msgpack.ExtType(127, msgpack.packb([name, values])))
    return HEADER.pack(len(body)) + body


@pytest.mark.parametrize("line", ATTACH_VERSION_1.strip().splitlines(), ids=lambda s: s.split()[0])
def test_the_first_messages_of_an_attached_worker_are_still_read_and_written(line):
    name, *fields = line.split()
    values = {field: number for number, field in enumerate(fields)}
    later = frame_by_name("FromALaterRelease", {}) + frame_by_name(name, values | {"later": 1})
    (message,) = Decoder().feed(later)
    written = msgpack.unpackb(encode(message, by_name=True)[HEADER.size :])
    written_name, written_values = msgpack.unpackb(written.data)
    assert (written.code, written_name) == (127, name)
    assert written_values.items() >= values.items()
