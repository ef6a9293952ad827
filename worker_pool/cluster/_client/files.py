"""Carries files between a bot's machine and a node, through the object store."""

import asyncio
import io
import os
import tarfile
import uuid
import zlib
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from worker_pool import InvalidRequest, StoreError, _json, _tar
from worker_pool._delivery.files import check
from worker_pool._system.files import replacing
from worker_pool.cluster._router import Router

Source = tuple[str, Path | bytes]


async def checked(router: Router, files: object) -> list[Source]:
    """Refuse before the upload what every node would refuse after it."""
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
async def uploaded(router: Router, sources: list[Source]) -> AsyncIterator[list[tuple[str, str]]]:
    """Yield each file's name with that of its object, which is removed after the block."""
    objects, names = router.connection.transfers, []

    async def put(name: str, source: Path | bytes) -> None:
        try:
            with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
                await objects.put(name, file)
        except OSError as error:
            raise InvalidRequest(f"{source!s} can't be read: {error.strerror}") from None

    try:
        for name, source in sources:
            names.append((name, uuid.uuid4().hex))
            await router.keep_trying(partial(put, names[-1][1], source))
        yield names
    finally:
        for _, name in names:
            await objects.discard(name)


async def download(router: Router, name: str, path: Path) -> None:
    """Write the object to the path, whole or not at all, and remove it from the object store."""
    objects = router.connection.transfers

    async def get() -> None:
        with ExitStack() as stack:
            await objects.get(name, stack.enter_context(replacing(path)))
            await asyncio.to_thread(stack.close)  # This syncs the file, and gives it its name.

    try:
        await router.keep_trying(get)
    except OSError as error:
        raise StoreError(f"{path} was not written: {error}") from None
    finally:
        await objects.discard(name)


def id_in_archive(path: Path) -> str:
    """A session's home is chosen before its import, so its id is read here."""
    _size(path)
    try:
        with _tar.reading(path) as archive:
            manifest = (first := archive.next()) and archive.extractfile(first)
            text = manifest.read(_tar.MAX_MANIFEST_BYTES) if manifest else b""
            return str(_json.loads(text)["session"]["id"])
    except (OSError, EOFError, tarfile.TarError, zlib.error, ValueError, LookupError, TypeError):
        raise InvalidRequest(f"{path} is damaged, or is no archive from `export`") from None


def _size(path: Path) -> int:
    if not os.path.isfile(path):
        raise InvalidRequest(f"{path} does not exist, or is no file")
    return path.stat().st_size
