"""Answers the control API's requests from a `Cluster`, so that a command works on either."""

import asyncio
import json
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast
from urllib.parse import unquote

from worker_pool import Limits, NodeDown, Pool, PoolError
from worker_pool._cli.client import TIMEOUT_S, ErrorResponse, Json, PoolClient, Unreachable
from worker_pool._cli.text import CommandError
from worker_pool._operations import OPERATIONS, Backend
from worker_pool._operations.codec import to_json
from worker_pool._operations.errors import ApiError
from worker_pool._operations.service import parse
from worker_pool._operations.statuses import present
from worker_pool.cluster import Cluster

T = TypeVar("T")

NODE_TIMEOUT_S = 4
"""This is shorter than a command's own timeout, so that the error can name the node."""


class ReachableNodes(Cluster):
    """Leaves a node that is down out of the calls on all nodes, which would otherwise raise."""

    limits = Limits(max_prompt_chars=2**62, max_file_bytes=2**62)  # Each node applies its own.
    down: tuple[str, ...] = ()

    async def _holders(self) -> list[str]:
        holders = await super()._holders()
        up = {node.name for node in await self.nodes() if node.up}
        self.down = tuple(name for name in holders if name not in up)
        return [name for name in holders if name in up]


class ClusterClient(PoolClient):
    def __init__(self, name: str, cluster: ReachableNodes, loop: asyncio.AbstractEventLoop) -> None:
        self._name, self._cluster, self._loop = name, cluster, loop

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    @property
    def label(self) -> str:
        return f"the cluster {self._name!r}"

    @property
    def origin(self) -> Json:
        return {"state_dir": None}

    @property
    def gaps(self) -> list[str]:
        return [f"node {name!r} is down" for name in self._cluster.down]

    def get(self, path: str, timeout_s: float = TIMEOUT_S, **query: object) -> Json:
        return self._answer("GET", path, timeout_s, query)

    def post(self, path: str, timeout_s: float, /, **fields: object) -> Json:
        return self._answer("POST", path, timeout_s, fields)

    def stream(self, path: str) -> Iterator[tuple[str, Json]]:
        items = self.wait(lambda: self._run("GET", path, {}), TIMEOUT_S)
        while (item := self.wait(lambda: anext(items, None))) is not None:
            yield type(item).__name__, json.loads(to_json(item))

    def wait(self, call: Callable[[], Awaitable[T]], timeout_s: float | None = None) -> T:
        """Run a call on the cluster's loop, and turn its errors into a command's."""

        async def run() -> T:
            async with asyncio.timeout(timeout_s):
                return await call()

        try:
            return asyncio.run_coroutine_threadsafe(run(), self._loop).result()
        except TimeoutError:
            raise Unreachable(f"{self.label} did not answer within {timeout_s:g} s") from None
        except NodeDown as error:
            raise Unreachable(str(error)) from None
        except ApiError as error:
            raise ErrorResponse(json.loads(to_json(error.body))) from None
        except PoolError as error:
            raise CommandError(str(error)) from None

    def _answer(self, method: str, path: str, timeout_s: float, fields: Json) -> Json:
        status, body = present(self.wait(lambda: self._run(method, path, fields), timeout_s))
        document: Json = json.loads(to_json(body))
        if status >= 400:
            raise ErrorResponse(document)
        return document

    async def _run(self, method: str, path: str, fields: Json) -> Any:
        for operation in OPERATIONS.values():
            named = _match(operation.path, path)
            if operation.http_method == method and named is not None:
                request = parse(operation, fields | named)
                return await operation.run(Backend(cast(Pool, self._cluster)), request)
        raise LookupError(f"the control API has no route {method} {path}")


@contextmanager
def connected(url: str, name: str) -> Iterator[ClusterClient]:
    logging.getLogger("worker_pool").setLevel(logging.ERROR)  # The command reports each failure.
    try:
        cluster = ReachableNodes(url, name=name, node_timeout_s=NODE_TIMEOUT_S)
    except PoolError as error:
        raise CommandError(str(error)) from None
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    client = ClusterClient(name, cluster, loop)
    client.wait(cluster.__aenter__)
    try:
        if not client.wait(cluster.nodes):
            raise CommandError(f"{client.label} has no nodes: check its name, or start one")
        yield client
    finally:
        client.wait(lambda: cluster.__aexit__(None, None, None))


def _match(template: str, path: str) -> Json | None:
    """Return the fields that the path holds, or None if it has another shape."""
    expected, given, named = template.split("/"), path.split("/"), {}
    if len(expected) != len(given):
        return None
    for pattern, part in zip(expected, given, strict=True):
        if pattern.startswith("{"):
            named[pattern.strip("{}")] = unquote(part)
        elif pattern != part:
            return None
    return named
