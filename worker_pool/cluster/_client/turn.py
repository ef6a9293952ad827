"""The handle of a turn in a cluster. Only the calls that differ from `Turn`'s are here."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from worker_pool import Progress, ProgressKind, Reply, Turn
from worker_pool._operations import Operation
from worker_pool.cluster._client.forwarding import forwarding
from worker_pool.cluster._client.link import Link
from worker_pool.cluster._wire import RemoteError, typed


@forwarding
class ClusterTurn(Turn):
    def __init__(self, link: Callable[[], Link], session_id: str, id: str) -> None:
        self.id, self._link, self._session_id = id, link, session_id

    def __repr__(self) -> str:
        return f"<ClusterTurn {self.id!r} of session {self._session_id!r}>"

    async def stream(self) -> AsyncIterator[Progress]:
        """If the node restarts or the session moves, a `reset` comes and the text begins again."""
        has_text = False
        while True:
            node, stream_id = await self._call("stream_turn")
            if has_text:
                has_text = False
                yield Progress(kind=ProgressKind.RESET)
            try:
                async for kind, data in self._link().read_stream(node, stream_id):
                    if kind == "Reply":
                        return
                    has_text = True
                    yield typed(data, Progress)
            except RemoteError:
                continue

    async def _reply(self) -> Reply:
        return typed((await self._call("get_reply", wait=True))[1], Reply)

    async def _forward(self, operation: Operation, fields: dict[str, Any]) -> Any:
        return (await self._call(operation.name, **fields))[1]

    async def _call(self, operation: str, /, **fields: Any) -> tuple[str, Any]:
        return await self._link().call_session(
            self._session_id, operation, fields | {"turn_id": self.id}
        )
