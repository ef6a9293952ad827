"""The handle of a session in a cluster. `Session` describes each call."""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal

from worker_pool import (
    Delivery,
    Entry,
    InvalidRequest,
    NodeDown,
    PoolError,
    Reply,
    Retirement,
    SessionInfo,
    SuspendResult,
)
from worker_pool.cluster._client import arguments
from worker_pool.cluster._client.files import FileArgument, checked, download, uploaded
from worker_pool.cluster._client.link import Link
from worker_pool.cluster._client.turn import ClusterTurn
from worker_pool.cluster._wire import POLL_S, RemoteError, typed

WhenBusy = Literal["queue", "merge", "steer"]


class ClusterSession:
    def __init__(self, link: Callable[[], Link], id: str, settings: dict[str, Any]) -> None:
        self.id, self._link, self._settings = id, link, settings

    def __repr__(self) -> str:
        return f"<ClusterSession {self.id!r}>"

    # Turns.

    async def submit(
        self,
        prompt: str = "",
        *,
        turn_id: str | None = None,
        metadata: Any = None,
        proactive: bool = False,
        files: Iterable[FileArgument] | None = None,
        when_busy: WhenBusy = "queue",
        not_before: datetime | None = None,
    ) -> ClusterTurn:
        """Queue a prompt, which is on its node's disk when this returns.

        After `NodeDown` the node may have the prompt. Submit it again with the same `turn_id`.
        """
        turn = self.turn(str(uuid.uuid4()) if turn_id is None else turn_id)
        fields = {
            "prompt": prompt,
            "turn_id": turn.id,
            "metadata": metadata,
            "proactive": bool(proactive),
            "when_busy": when_busy,
            "not_before": arguments.time(not_before),
        }
        try:
            async with self._link().in_order(self.id):
                await self._call_with_files("submit", fields, files)
        except NodeDown as error:
            raise NodeDown(f"{error}; the turn_id is {turn.id!r}") from None
        return turn

    async def ask(
        self,
        prompt: str = "",
        *,
        turn_id: str | None = None,
        metadata: Any = None,
        proactive: bool = False,
        files: Iterable[FileArgument] | None = None,
        when_busy: WhenBusy = "queue",
        not_before: datetime | None = None,
    ) -> Reply:
        turn = await self.submit(
            prompt,
            turn_id=turn_id,
            metadata=metadata,
            proactive=proactive,
            files=files,
            when_busy=when_busy,
            not_before=not_before,
        )
        return await turn

    async def compact(self, focus: str | None = None) -> ClusterTurn:
        async with self._link().in_order(self.id):
            queued = await self._call("compact", focus=focus, **self._settings)
        return self.turn(queued["turn_id"])

    def turn(self, turn_id: str) -> ClusterTurn:
        return ClusterTurn(self._link, self.id, arguments.name("turn_id", turn_id))

    async def turns(
        self, *, open_only: bool = False, limit: int | None = None, before: str | None = None
    ) -> list[ClusterTurn]:
        listed = await self._call(
            "list_turns", open_only=bool(open_only), limit=limit, before=before
        )
        return [self.turn(one["turn_id"]) for one in listed["turns"]]

    async def interrupt(self, *, queued: bool = False) -> None:
        await self._call("interrupt", queued=bool(queued))

    # The worker.

    async def wake(self) -> None:
        await self._call("wake", **self._settings)

    async def suspend(
        self, *, reason: str = "manual", dry_run: bool = False, force: bool = False
    ) -> SuspendResult:
        result = await self._call(
            "suspend", reason=reason, dry_run=bool(dry_run), force=bool(force)
        )
        return typed(result, SuspendResult)

    async def wait_dormant(self) -> Retirement | None:
        retirement = (await self._call("wait_dormant"))["retirement"]
        return typed(retirement, Retirement) if retirement else None

    async def configure(self, options: Any) -> None:
        await self._call("configure", **self._settings | {"options": options})

    async def info(self) -> SessionInfo | None:
        try:
            node, info = await self._link().call_session(self.id, "get_session", {})
        except RemoteError as error:
            if error.code == "session_not_active":
                return None
            raise
        return replace(typed(info, SessionInfo), node=node)

    # Messages.

    async def history(self, *, limit: int | None = None, before: str | None = None) -> list[Entry]:
        entries = (await self._call("get_history", limit=limit, before=before))["history"]
        return typed(entries, list[Entry])

    async def send(
        self,
        text: str = "",
        *,
        files: Iterable[FileArgument] | None = None,
        interim: bool = False,
        final: bool = False,
    ) -> list[Delivery]:
        fields = {"text": text, "interim": bool(interim), "final": bool(final)}
        return typed(
            (await self._call_with_files("send", fields, files))["deliveries"], list[Delivery]
        )

    async def resend(self, handle: str) -> list[Delivery]:
        return typed((await self._call("resend", handle=handle))["deliveries"], list[Delivery])

    async def edit(self, handle: str, text: str) -> None:
        await self._call("edit", handle=handle, text=text)

    async def recall(self, handle: str) -> None:
        await self._call("recall", handle=handle)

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
            await self._call("step_transfer", token=token, command="commit")
        finally:
            keeping.cancel()

    # Exporting, closing and deleting.

    async def export(self, path: str | os.PathLike[str]) -> None:
        """Write the session's archive to a file on this machine."""
        target = arguments.required_path("the archive's path", path)
        if target.is_dir() or not target.parent.is_dir():
            raise InvalidRequest(f"{target} must name a file in a folder that exists")
        await download(self._link(), await self._call("export"), target)

    async def close(self) -> None:
        await self._call("close")

    async def delete(self) -> None:
        """Erase all that is stored of the session, its snapshot too."""
        await self._call("delete")

    async def _call(self, operation: str, /, **fields: Any) -> Any:
        return (await self._link().call_session(self.id, operation, fields))[1]

    async def _call_with_files(
        self, operation: str, fields: dict[str, Any], files: Iterable[FileArgument] | None
    ) -> Any:
        link = self._link()
        async with uploaded(link, await checked(link, files)) as names:
            return (
                await link.call_session(self.id, operation, self._settings | fields, files=names)
            )[1]
