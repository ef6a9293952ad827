"""The result types of the operations, beside the pool's own public types."""

from typing import Any, Literal

from msgspec import Struct

from worker_pool import (
    Activity,
    ApprovalRequest,
    Message,
    Preview,
    Reply,
    Retirement,
    SessionInfo,
    Start,
    SuspendResult,
    ToolContext,
)


class Done(Struct):
    ok: Literal[True] = True


class Pending(Struct):
    """The caller's wait ran out first. Repeat the request to wait again."""

    pending: Literal[True] = True


class UnfinishedTurn(Struct):
    """The turn is stored and has not ended."""

    turn_id: str


class TurnSummary(Struct):
    turn_id: str
    open: bool


class TurnList(Struct):
    turns: list[TurnSummary]


class SessionList(Struct):
    sessions: list[SessionInfo]


class SessionCount(Struct):
    count: int


class Imported(Struct):
    id: str


class Purged(Struct):
    ids: list[str]


class SuspendResults(Struct):
    results: list[SuspendResult]


class LastRetirement(Struct):
    retirement: Retirement | None


class ApprovalList(Struct):
    approvals: list[ApprovalRequest]


class ToolCall(Struct):
    """With no `tool`, this asks for the list of tools that the `start` is to get."""

    id: str
    tool: str | None
    input: Any
    context: ToolContext | None
    start: Start
    traceparent: str | None = None
    """The call's span, if the pool traces."""


class ToolCalls(Struct):
    calls: list[ToolCall]
    ended: list[str]
    """Those of the ids in `holding` that are no longer open."""


class FileChunk(Struct):
    """Part of a file whose whole length is `size`."""

    data: bytes
    size: int


class BaseItem(Struct, kw_only=True, tag_field="call"):
    """One call of the sink. `call` names the method, and `receipt` names this offer of it."""

    receipt: str = ""
    redelivered: bool = False


class SendItem(BaseItem, kw_only=True, tag="send"):
    message: Message
    traceparent: str | None = None
    """The send's span, if the pool traces."""


class SendFileItem(BaseItem, kw_only=True, tag="send_file"):
    message: Message
    traceparent: str | None = None


class EditItem(BaseItem, kw_only=True, tag="edit"):
    message: Message


class RecallItem(BaseItem, kw_only=True, tag="recall"):
    message: Message


class TurnEndedItem(BaseItem, kw_only=True, tag="turn_ended"):
    reply: Reply
    route: str


class ApprovalItem(BaseItem, kw_only=True, tag="approval"):
    request: ApprovalRequest


class ApprovalEndedItem(BaseItem, kw_only=True, tag="approval_ended"):
    request: ApprovalRequest
    allowed: bool
    platform_id: str | None


class PreviewItem(BaseItem, kw_only=True, tag="preview"):
    preview: Preview


class DiscardPreviewItem(BaseItem, kw_only=True, tag="discard_preview"):
    preview: Preview


class TypingItem(BaseItem, kw_only=True, tag="typing"):
    activity: Activity


Item = (
    SendItem
    | SendFileItem
    | EditItem
    | RecallItem
    | TurnEndedItem
    | ApprovalItem
    | ApprovalEndedItem
    | PreviewItem
    | DiscardPreviewItem
    | TypingItem
)


class ItemList(Struct):
    items: list[Item]
