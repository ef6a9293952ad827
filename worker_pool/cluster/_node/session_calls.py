"""Runs a call on one session, once this node is known to be the session's home."""

import asyncio
import json
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from worker_pool import InvalidRequest, PoolError, SessionInfo
from worker_pool._operations import OPERATIONS, Backend
from worker_pool._operations.polling import PolledStreams
from worker_pool._operations.requests import SESSION_SETTINGS
from worker_pool.cluster._connection import Unavailable
from worker_pool.cluster._node.folder import NodeFolder
from worker_pool.cluster._node.homes import Elsewhere, Homes
from worker_pool.cluster._node.membership import Membership
from worker_pool.cluster._node.moves import Moves
from worker_pool.cluster._node.operations import run_operation, tagged
from worker_pool.cluster._node.resident import Resident
from worker_pool.cluster._node.snapshots import Snapshots
from worker_pool.cluster._router import Router
from worker_pool.cluster._tasks import TaskOwner
from worker_pool.cluster._wire import LEASE_S, RequestBody, RequestHead, traits_of

MAX_SETTING_CHARS = 50_000
ALTER_A_SNAPSHOT = ("begin_transfer", "close", "configure", "rewind")
"""Like a prompt, these are first noted in the directory, so a restart still owes a snapshot."""


@dataclass
class _Transfer:
    """A `transfer` block that is open in a bot."""

    entered: "asyncio.Future[None]"
    commands: "asyncio.Queue[str]" = field(default_factory=asyncio.Queue)
    task: "asyncio.Task[None] | None" = None


@dataclass
class SessionCalls:
    _backend: Backend
    _router: Router
    _membership: Membership
    _homes: Homes
    _snapshots: Snapshots
    _moves: Moves
    _folder: NodeFolder
    _streams: PolledStreams
    _tasks: TaskOwner
    _transfers: dict[str, _Transfer] = field(default_factory=dict)

    async def run(self, head: RequestHead, id: str, body: RequestBody) -> Any:
        name, traits = head.operation, traits_of(head.operation)
        self._backend.pool.session(id)  # This refuses a bad id before it gets a record.
        with self._homes.use(id) as resident:
            if traits.read_only:
                result = await self._read(resident, head, body)
            else:
                result = await self._change(resident, head, body)
            if traits.retires and not head.receipt:
                # The call returns after this, so an operator knows when the session is safe.
                await self._snapshots.flush([resident])
            elif name == "delete" and resident.record:
                await self._snapshots.release_if_gone(resident)
            return self._homes.describe(result) if isinstance(result, SessionInfo) else result

    async def _read(self, resident: Resident, head: RequestHead, body: RequestBody) -> Any:
        if not resident.confirmed:
            async with resident.deciding:
                await self._admit(resident, head.operation, body.fields)
        moves = resident.moves

        def require_home(_: object = None) -> bool:
            """Erasing the old copy ends its scheduled turns, and no caller may see that."""
            if resident.moves != moves:
                raise Elsewhere
            return True

        try:
            result = await self._perform(resident, head.operation, body)
        except Exception:
            require_home()
            raise
        require_home()
        if OPERATIONS[head.operation].is_stream:
            self._streams.open(head.key, tagged(result, lambda _: resident.moves == moves))
            return head.key
        return result

    async def _change(self, resident: Resident, head: RequestHead, body: RequestBody) -> Any:
        name, traits = head.operation, traits_of(head.operation)
        # A move waits for the sink, so the sink's own prompts must not wait for the move.
        is_held_by_move = traits.effect == "prompt" and not head.receipt
        if is_held_by_move and resident.on_prompt:
            resident.on_prompt()
        async with resident.prompts if is_held_by_move else nullcontext(), resident.deciding:
            await self._admit(resident, name, body.fields)
            if (
                (traits.effect == "prompt" or name in ALTER_A_SNAPSHOT)
                and resident.record
                and not resident.stale
            ):
                await self._homes.update(resident, stale=True)
        # Nothing is awaited between the lock's release and here, so no move can come between.
        with resident.changing():
            if resident.exporting and not traits.retires:
                resident.exporting.cancel()
            if name == "delete" and resident.record:
                await self._snapshots.remove(resident)
            return await self._perform(resident, name, body)

    async def _admit(
        self, resident: Resident, name: str, fields: dict[str, Any], parent: Resident | None = None
    ) -> None:
        """Raise `Elsewhere` unless this node is the home, or the session has none."""
        if resident.in_transit:
            await self._homes.finish_move(resident)
        if resident.record:
            return await self._homes.confirm(resident)
        home, revision = await self._router.directory.home(resident.id)
        if home and home.node:
            owner = (await self._membership.check()).get(home.node)
            if home.node != self._membership.name:
                if not (owner and owner.state == "evicted"):
                    raise Elsewhere
            elif name != "delete":
                # JetStream has undone a move or a deletion. A restore would forget later turns.
                raise Unavailable(
                    "the directory is out of date, until the session's true home corrects it: "
                    "start any node that is down, or else delete the session"
                )
            home = replace(home, snapshot=None, settings={}) if name == "delete" else home
            await self._moves.take_over(resident, home, revision, is_lost=True)
            return await self._homes.confirm(resident)
        if not traits_of(name).creates:
            return None if home else await self._membership.require_whole_directory()
        settings = {key: fields[key] for key in SESSION_SETTINGS if fields.get(key) is not None}
        small = {k: one for k, one in settings.items() if len(json.dumps(one)) <= MAX_SETTING_CHARS}
        return await self._homes.claim(resident, small, parent)

    async def _perform(self, resident: Resident, name: str, body: RequestBody) -> Any:
        fields, offers = body.fields | {"id": resident.id}, self._router.offers
        match name:
            case "begin_transfer":
                return await self._begin_transfer(resident, fields["route"], fields["token"])
            case "step_transfer":
                return await self._step_transfer(resident, fields)
            case "fork":
                return await self._fork(resident, fields)
            case "export":
                async with self._folder.scratch_file() as path:
                    await run_operation(self._backend, name, fields | {"path": str(path)})
                    return await offers.offer(path.open("rb"))  # The open file outlasts its name.
            case "import_session":
                async with self._folder.scratch_file() as path:
                    with path.open("wb") as file:
                        await offers.fetch(fields.pop("archive"), file)
                    return await run_operation(self._backend, name, fields | {"path": str(path)})
        if body.files:
            fields["files"] = [{"name": n, "data": await offers.read(one)} for n, one in body.files]
        return await run_operation(self._backend, name, fields)

    async def _fork(self, parent: Resident, fields: dict[str, Any]) -> Any:
        """This node becomes the fork's home before it makes the fork."""
        id = self._backend.pool.session(fields["new_id"]).id
        with self._homes.use(id) as fork:
            async with fork.deciding:
                try:
                    await self._admit(fork, "import_session", fields, parent)
                except Elsewhere:
                    raise InvalidRequest(f"the id {id!r} is in use on another node") from None
            with fork.changing():
                return await run_operation(self._backend, "fork", fields)

    async def _begin_transfer(self, resident: Resident, route: str, token: str) -> None:
        transfer = _Transfer(asyncio.get_running_loop().create_future())

        async def hold() -> None:
            has_entered = False
            try:
                with resident.changing(), suppress(TimeoutError):
                    async with self._backend.pool.session(resident.id).transfer(route):
                        has_entered = resident.transferring = True
                        transfer.entered.set_result(None)
                        command = "keep"
                        while command == "keep":
                            command = await asyncio.wait_for(transfer.commands.get(), LEASE_S)
                        if command == "undo":
                            raise TimeoutError
            except PoolError as error:
                if transfer.entered.done():
                    raise
                transfer.entered.set_exception(error)
            finally:
                if has_entered:
                    resident.transferring = False
                del self._transfers[token]

        self._transfers[token] = transfer
        transfer.task = self._tasks.spawn(hold(), inherit_context=True)
        await transfer.entered

    async def _step_transfer(self, resident: Resident, fields: dict[str, Any]) -> None:
        transfer, command = self._transfers.get(fields["token"]), fields["command"]
        if transfer is None or transfer.task is None:
            info = await self._backend.pool.session(resident.id).info()
            if command == "commit" and info and info.route == fields.get("route"):
                return  # This is a repeat, as the answer to the commit was lost.
            raise InvalidRequest("the transfer was undone, as its node restarted or lost this bot")
        transfer.commands.put_nowait(command)
        if command != "keep":
            await asyncio.shield(transfer.task)
