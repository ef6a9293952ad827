"""Carries files between a bot's machine and a node."""

import asyncio
import io
import os
import tarfile
import zlib
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import IO

from worker_pool import InvalidRequest, StoreError, _json, _tar
from worker_pool._delivery.files import check
from worker_pool._system.files import replacing
from worker_pool.cluster._router import Router

Source = tuple[str, Path | bytes]


async def checked(router: Router, files: object) -> list[Source]:
    """Refuse before they are sent what every node would refuse afterwards."""
    sources = [(file.name, file.source) for file in check(files)]
    for name, source in sources:
        size = len(source) if isinstance(source, bytes) else await asyncio.to_thread(_size, source)
        limits = [
            one.max_file_bytes for one in (await router.keep_trying(router.peers.statuses)).values()
        ]
        if limits and size > max(limits):
            raise InvalidRequest(
                f"{name} has {size:,} bytes, and max_file_bytes is {max(limits):,}"
            )
    return sources


@asynccontextmanager
async def offered(router: Router, sources: list[Source]) -> AsyncIterator[list[tuple[str, str]]]:
    """Yield each file's name with that of its offer, which ends with the block."""
    names: list[tuple[str, str]] = []
    try:
        for name, source in sources:
            names.append((name, await router.offers.offer(_open(source), held=True)))
        yield names
    finally:
        for _, offer in names:
            router.offers.withdraw(offer)


async def download(router: Router, offer: str, path: Path) -> None:
    """Write a node's offer to the path, whole or not at all."""

    async def fetch() -> None:
        with ExitStack() as stack:
            await router.offers.fetch(offer, stack.enter_context(replacing(path)))
            await asyncio.to_thread(stack.close)  # This syncs the file, and gives it its name.

    try:
        await router.keep_trying(fetch)
    except OSError as error:
        raise StoreError(f"{path} was not written: {error}") from None


def session_in_archive(path: Path) -> tuple[str, str | None]:
    """Return its id and the agent that it needs, by which its home is chosen before the import."""
    _size(path)
    try:
        with _tar.reading(path) as archive:
            manifest = (first := archive.next()) and archive.extractfile(first)
            text = manifest.read(_tar.MAX_MANIFEST_BYTES) if manifest else b""
            session = _json.loads(text)["session"]
            return str(session["id"]), None if session["closed"] else str(session["agent"])
    except (
        OSError,
        EOFError,
        tarfile.TarError,
        zlib.error,
        ValueError,
        LookupError,
        TypeError,
    ) as error:
        raise InvalidRequest(
            f"{path} is damaged, or is no archive from `export` ({error})"
        ) from None


def _open(source: Path | bytes) -> IO[bytes]:
    try:
        return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
    except OSError as error:
        raise InvalidRequest(f"{source!s} can't be read: {error.strerror}") from None


def _size(path: Path) -> int:
    if not os.path.isfile(path):
        raise InvalidRequest(f"{path} does not exist, or is no file")
    return path.stat().st_size
