"""The request types that no method's signature gives. They validate requests and make schemas."""

from datetime import datetime
from typing import Annotated, Any, Literal
from uuid import UUID

from msgspec import Meta, Struct

MAX_WAIT_S = 3600
MAX_LEASE_S = 3600
MAX_AGE_S = 10**11

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
WaitSeconds = Annotated[float, Meta(ge=0, le=MAX_WAIT_S)]
LengthUnit = Literal["chars", "utf16", "utf8"]


class Upload(Struct, forbid_unknown_fields=True):
    """A file that comes with a request. In JSON its `data` is base64."""

    name: str
    data: bytes


Files = list[Upload | str]
"""A string is the path of a file on the pool's machine."""
FIELD_TYPES: dict[str, Any] = {
    "files": Files | None,
    "limit": Count | None,
    "not_before": Annotated[datetime, Meta(tz=True)] | None,
    "path": str,
}
"""In a request, a method's parameter of this name has this type instead of its own."""


class ApiRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    """An unknown field is refused, so that a misspelt `dry_run` suspends nothing."""


# The pool.


class ListSessions(ApiRequest, kw_only=True):
    live_only: bool = False
    active_only: bool = False
    closed: bool = False
    memory: bool = True
    after: str | None = None
    limit: Count | None = None


class SuspendAll(ApiRequest, kw_only=True):
    dry_run: bool = False
    force: bool = False
    reason: str = "manual"


class Import(ApiRequest, kw_only=True):
    path: str
    id: str | None = None
    cwd: str | None = None
    stale: bool = False


class Backup(ApiRequest, kw_only=True):
    folder: str


class Purge(ApiRequest, kw_only=True):
    inactive_for_s: Annotated[float, Meta(ge=0, le=MAX_AGE_S)]
    dry_run: bool = False


# One session.


class SessionRequest(ApiRequest, kw_only=True):
    id: str


class CreatingRequest(SessionRequest, kw_only=True):
    """A request that creates its session, with these settings, if the session is new."""

    agent: str | None = None
    cwd: str | None = None
    route: str | None = None
    options: Any = None
    model: str | None = None
    instructions: str | None = None


SESSION_SETTINGS = [name for name in CreatingRequest.__struct_fields__ if name != "id"]


class ListTurns(SessionRequest, kw_only=True):
    before: str | None = None
    open_only: bool = False
    limit: Count | None = None


class TurnRequest(SessionRequest, kw_only=True):
    turn_id: str


class GetReply(TurnRequest, kw_only=True):
    wait: bool = False


class Adopt(SessionRequest, kw_only=True):
    tmux_pane: str
    route: str | None = None


class Fork(SessionRequest, kw_only=True):
    new_id: str
    at: str | None = None
    agent: str | None = None
    route: str | None = None


class TakeOver(SessionRequest, kw_only=True):
    conversation: str
    agent: str | None = None
    cwd: str | None = None
    route: str | None = None


class Transfer(SessionRequest, kw_only=True):
    route: str


# The outbox and the approvals.


class Take(ApiRequest, kw_only=True):
    wait_s: WaitSeconds = 30
    limit: Annotated[int, Meta(ge=1, le=1000)] = 10
    lease_s: Annotated[float, Meta(gt=0, le=MAX_LEASE_S)] = 60
    previews: bool = True
    typing: bool = True
    approvals: bool = False


class Ack(ApiRequest, kw_only=True):
    receipt: str
    status: Literal["sent", "failed", "retry"]
    platform_id: str | int | None = None
    after_s: Annotated[float, Meta(ge=0)] = 0


class ConfigureOutbox(ApiRequest, kw_only=True):
    max_chars: Annotated[int, Meta(ge=1)] = 4000
    markdown: bool = False
    length: LengthUnit = "chars"


class ReadFile(ApiRequest, kw_only=True):
    receipt: str
    offset: Count = 0


class ListApprovals(ApiRequest, kw_only=True):
    wait_s: WaitSeconds = 0
    after: str | None = None


class AnswerApproval(ApiRequest, kw_only=True):
    id: str
    allow: bool
    reason: str | None = None
    answers: dict[str, str | list[str]] | None = None
    remember: bool = False


# The tools whose functions run in clients.


class DeclaredTool(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str
    description: str = ""
    input_schema: dict[str, Any]
    needs_approval: bool = False


class DeclareTools(ApiRequest, kw_only=True):
    tools: Annotated[list[DeclaredTool], Meta(max_length=1000)] = []
    per_start: bool = False


class TakeToolCalls(ApiRequest, kw_only=True):
    wait_s: WaitSeconds = 30
    limit: Annotated[int, Meta(ge=0, le=1000)] = 10
    client: UUID | None = None
    """It is new for each run of the client, or a run would be given the calls of the last one."""
    holding: list[str] = []


class AnswerToolCall(ApiRequest, kw_only=True):
    id: str
    result: Any = None
    image: bytes | None = None
    error: str | None = None
