"""The handle of a session in a cluster. Only the calls that differ from `Session`'s are here."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from worker_pool import (
    InvalidRequest,
    NodeDown,
    PoolError,
    Retirement,
    Session,
    SessionInfo,
    Turn,
    _json,
)
from worker_pool import _checks as checks
from worker_pool._operations import Operation
from worker_pool.cluster._client.files import checked, download, offered
from worker_pool.cluster._client.forwarding import forwarding
from worker_pool.cluster._client.link import Link
from worker_pool.cluster._client.turn import ClusterTurn
from worker_pool.cluster._wire import POLL_S, RemoteError, typed

MAX_TEXT_CHARS = 64_000_000


@forwarding
class ClusterSession(Session):
    """After `NodeDown` the node may have a prompt. Submit it again with the same `turn_id`."""

    def __init__(self, link: Callable[[], Link], id: str, settings: dict[str, Any]) -> None:
        self.id, self._link, self._settings = id, link, settings

    def __repr__(self) -> str:
        return f"<ClusterSession {self.id!r}>"

    def turn(self, turn_id: str) -> ClusterTurn:
        return ClusterTurn(self._link, self.id, checks.name("turn_id", turn_id))

    async def turns(
        self, *, open_only: bool = False, limit: int | None = None, before: str | None = None
    ) -> list[Turn]:
        listed = await self._call(
            "list_turns", open_only=bool(open_only), limit=limit, before=before
        )
        return [self.turn(one["turn_id"]) for one in listed["turns"]]

    async def wait_dormant(self) -> Retirement | None:
        retirement = (await self._call("wait_dormant"))["retirement"]
        return typed(retirement, Retirement) if retirement else None

    async def info(self) -> SessionInfo | None:
        try:
            node, info = await self._link().call_session(self.id, "get_session", {})
        except RemoteError as error:
            if error.code == "session_not_active":
                return None
            raise
        return replace(typed(info, SessionInfo), node=node)

    @asynccontextmanager
    async def transfer(self, route: str) -> AsyncIterator[None]:
        """If this bot dies in the block, the node undoes the transfer after a few seconds."""
        token = uuid.uuid4().hex

        async def keep_open() -> None:
            with suppress(PoolError):  # The end of the block reports it.
                while True:
                    await asyncio.sleep(POLL_S)
                    await self._call("step_transfer", token=token, command="keep")

        await self._call("begin_transfer", route=route, token=token)
        keeping = self._link().tasks.spawn(keep_open())
        try:
            yield
        except BaseException:
            with suppress(PoolError):
                await self._call("step_transfer", token=token, command="undo")
            raise
        else:
            await self._call("step_transfer", token=token, command="commit", route=route)
        finally:
            keeping.cancel()

    async def fork(
        self, id: str, *, at: str | None = None, agent: str | None = None, route: str | None = None
    ) -> "ClusterSession":
        """The fork begins on this session's node."""
        await self._call("fork", new_id=id, at=at, agent=agent, route=route)
        return ClusterSession(self._link, id, {})

    async def export(self, path: str | os.PathLike[str], *, work_folder: bool = True) -> None:
        """Write the session's archive to a file on this machine."""
        target = Path(checks.path("the archive's path", path))
        if target.is_dir() or not target.parent.is_dir():
            raise InvalidRequest(f"{target} must name a file in a folder that exists")
        archive = await self._call("export", work_folder=bool(work_folder))
        await download(self._link(), archive, target)

    async def _call(self, operation: str, /, **fields: Any) -> Any:
        return (await self._link().call_session(self.id, operation, fields))[1]

    async def _forward(self, operation: Operation, fields: dict[str, Any]) -> Any:
        if field := operation.id_field:
            # The id is made here, so that the node knows a repeat of the call.
            given = fields.get(field)
            fields[field] = str(uuid.uuid4()) if given is None else checks.name(field, given)
        is_prompt = operation.traits.effect == "prompt"
        try:
            async with self._link().in_order(self.id) if is_prompt else nullcontext():
                return await self._call_with_files(operation, fields)
        except NodeDown as error:
            if field is None:
                raise
            raise NodeDown(f"{error}; the {field} is {fields[field]!r}") from None

    async def _settings_for(self, operation: Operation) -> dict[str, Any]:
        """The handle's settings are for a new session, but `configure` would apply them to any."""
        settings = {name: value for name, value in self._settings.items() if value is not None}
        changed = settings.keys() & {"options", "model", "instructions"}
        if operation.name == "configure" and changed and await self.info():
            return {name: settings[name] for name in settings.keys() - changed}
        return settings

    async def _call_with_files(self, operation: Operation, fields: dict[str, Any]) -> Any:
        link, files = self._link(), fields.pop("files", None)
        if operation.traits.creates:
            fields = await self._settings_for(operation) | fields
        for name, value in fields.items():
            _check_size(name, value)
        async with offered(link, await checked(link, files)) as names:
            return (await link.call_session(self.id, operation.name, fields, files=names))[1]


def _check_size(name: str, value: object) -> None:
    """Refuse what would take all memory to encode. The node applies its own, finer limits."""
    try:
        _json.check(value, max_chars=MAX_TEXT_CHARS if isinstance(value, str) else _json.MAX_CHARS)
    except ValueError as error:
        raise InvalidRequest(f"{name} can't be sent: {error}") from None
