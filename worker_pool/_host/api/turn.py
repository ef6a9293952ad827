"""The handle of a turn."""

from collections.abc import AsyncIterator, Callable, Generator
from typing import Any

from worker_pool._errors import InvalidRequest, StoreError
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._host.runtime.runner import Runner
from worker_pool._results import Delivery, Progress, ProgressKind, Reply, Step
from worker_pool._store import damage, messages, steps, turns


class Turn:
    """Await a turn to get its `Reply`. Cancelling that wait leaves the turn running."""

    def __init__(
        self, registry: Callable[[], Registry], session_id: str, id: str, live: LiveTurn | None
    ) -> None:
        self.id = id
        self._registry, self._session_id, self._live = registry, session_id, live

    def __repr__(self) -> str:
        return f"<Turn {self.id!r} of session {self._session_id!r}>"

    def __await__(self) -> Generator[Any, None, Reply]:
        return self._reply().__await__()

    async def stream(self) -> AsyncIterator[Progress]:
        """Yield the turn's progress until it ends, beginning with the text so far."""
        found = await self._find()
        if isinstance(found, LiveTurn):
            async for progress in found.stream():
                yield progress
        elif found.text:
            yield Progress(kind=ProgressKind.TEXT, text=found.text)

    async def steps(self) -> list[Step]:
        """Return the turn's tool calls so far, oldest first. The newest 200 are kept."""
        if isinstance(found := await self._find(), LiveTurn):
            return found.steps
        registry = self._registry()
        async with registry.hold(self._session_id) as runner:
            return await registry.context.store.run(steps.of_turn, await self._number(runner))

    async def cancel(self) -> None:
        """End this turn as `interrupted`, whether it waits or runs, and wait for its outcome.

        A turn that has ended, or that the CLI finishes first, keeps its outcome.
        """
        if self._live and self._live.has_ended:
            return
        async with self._registry().hold(self._session_id) as runner:
            if isinstance(found := await self._find(), LiveTurn):
                await runner.cancel(found)

    async def deliveries(self) -> list[Delivery]:
        """Wait until each of the turn's messages has settled, and return what became of them."""
        await self
        registry = self._registry()
        async with registry.hold(self._session_id) as runner:
            turn = await self._number(runner)
            handles = await registry.context.store.run(messages.handles_of, turn)
            return await runner.sender.settled(runner.row.number, handles)

    async def _reply(self) -> Reply:
        found = await self._find()
        return await found.reply() if isinstance(found, LiveTurn) else found

    async def _find(self) -> LiveTurn | Reply:
        if self._live and not self._live.abandoned:
            return self._live
        registry = self._registry()
        async with registry.hold(self._session_id) as runner:
            # A turn that was being stored at the first look is in memory, or over, by the second.
            for _ in range(2):
                if live := next((one for one in runner.open_turns if one.id == self.id), None):
                    return live
                number = await self._number(runner)
                if reply := await registry.context.store.run(turns.reply, number):
                    return reply
                if runner.row.damaged:
                    raise damage.error(self._session_id)
        raise StoreError("the turn's outcome could not be recorded")

    async def _number(self, runner: Runner) -> int:
        row, store = runner.row_if_any, self._registry().context.store
        number = await store.run(turns.number_of, row.number, self.id) if row else None
        if number is None:
            raise InvalidRequest(f"session {self._session_id!r} has no turn {self.id!r}")
        return number
