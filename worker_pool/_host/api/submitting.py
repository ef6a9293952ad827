"""Accepts a new turn for a session: checks it, copies its files, and stores and queues it."""

import uuid

from worker_pool import _checks as checks
from worker_pool import _schemas
from worker_pool._core.prompts import WhenBusy
from worker_pool._delivery import files, pictures
from worker_pool._delivery.files import NewFile, SavedFile
from worker_pool._delivery.pictures import RECENT_TURNS
from worker_pool._errors import PoolError
from worker_pool._host.api import lifetime
from worker_pool._host.api.lifetime import SessionSpec
from worker_pool._host.context import PoolContext
from worker_pool._host.runtime.live_turn import LiveTurn
from worker_pool._host.runtime.runner import Runner
from worker_pool._records import replace
from worker_pool._store import turns
from worker_pool._store.turns import NewTurn
from worker_pool._store.values import to_json


def new_turn(
    text: str,
    turn_id: object,
    metadata: object,
    proactive: object,
    when_busy: WhenBusy,
    not_before: object,
    author: object,
    deliver: object,
) -> NewTurn:
    """Check the arguments that `submit` and `command` share."""
    key = str(uuid.uuid4())
    return NewTurn(
        id=key if turn_id is None else checks.name("turn_id", turn_id),
        key=key,
        prompt=text,
        metadata_json=checks.as_json("metadata", metadata),
        proactive=bool(proactive),
        when_busy=checks.when_busy(when_busy),
        not_before=checks.not_before(not_before),
        author=None if author is None else checks.name("author", author),
        deliver=bool(deliver),
    )


async def submit(
    context: PoolContext,
    spec: SessionSpec,
    new: NewTurn,
    attached: list[NewFile],
    schema: object,
    runner: Runner,
) -> LiveTurn | None:
    """Store and queue the turn, or return None for a known id. Run it as one `Registry.change`."""
    row, max_bytes = runner.row_if_any, context.limits.max_file_bytes
    # A repeat must not start a closed session afresh, nor fail because its files are gone by now.
    if row and (row.closed or attached):
        seen = await context.store.run(turns.number_of, row.number, new.id)
        if seen:
            return None
    if schema is not None:
        new = replace(new, schema_json=await context.schema_threads.run(_schemas.to_json, schema))
    if not runner.status.active:
        await files.verify(attached, max_bytes)  # A refused prompt must leave no new session.
    await lifetime.ensure(context, runner, spec)
    if not attached:
        return await runner.submit(new)
    inbox = context.folder.inbox(runner.row.number)
    saved = await files.save(attached, inbox, max_bytes)
    try:
        if any(file.is_image for file in saved):
            rows = await context.store.run(turns.recent_files, runner.row.number, RECENT_TURNS)
            recent = [SavedFile(**one) for one in rows]
            saved = await context.picture_thread.run(pictures.add_pictures, saved, recent, inbox)
        return await runner.submit(replace(new, files_json=to_json(saved)))
    except PoolError:
        await files.remove(saved, inbox)
        raise
