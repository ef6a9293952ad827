"""Messages survive the pipe, however it cuts their bytes."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from worker_pool._ipc.frames import Decoder, encode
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
