"""Hands a conversation whose host has gone to the next one."""

from worker_pool._ipc.protocol import ATTACH_VERSION, Attach, Attached
from worker_pool._records import replace
from worker_pool._worker.headless.conversation import Conversation
from worker_pool._worker.host_link import HostLink
from worker_pool._worker.result_log import ResultLog


def accepts(conversation: Conversation, request: Attach) -> bool:
    """A host that does not know of the running turn could never end it."""
    knows_turn = conversation.open_key in (None, *request.keys)
    return ATTACH_VERSION in request.versions and conversation.ready is not None and knows_turn


def attach(conversation: Conversation, request: Attach, host: HostLink, log: ResultLog) -> None:
    """Take the new host's settings, and tell it all that it has missed."""
    driver, ready, bookmark = conversation.driver, conversation.ready, conversation.bookmark
    assert ready and bookmark
    driver.job = replace(driver.job, limits=request.limits, can_ask=request.can_ask)
    logged = log.after(replace(bookmark, results=request.results))
    results = logged[: bookmark.results - request.results]  # Any others are only foreseen.
    keys = [conversation.open_key, *conversation.steers.received] if conversation.open_key else []
    began_at, asked = conversation.turn_began_at, conversation.approvals.asked
    for result in results:  # These go first, or the host would take a later turn for theirs.
        host.send(result)
    host.send(Attached(ATTACH_VERSION, ready, conversation.activity, began_at, keys, asked))
    conversation.stream.begin_again()
    conversation.send_commands()
