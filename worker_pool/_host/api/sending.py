"""Sends a message that is no turn's reply: the host's own, or one that an agent sends meanwhile."""

from collections.abc import Iterable
from functools import partial

from worker_pool import _checks as checks
from worker_pool._delivery.files import FileArgument
from worker_pool._delivery.files import check as check_files
from worker_pool._delivery.sink import MessageKind
from worker_pool._errors import HandleNotFound, InvalidRequest
from worker_pool._host.api import lifetime
from worker_pool._host.api.lifetime import SessionSpec
from worker_pool._host.registry import Registry
from worker_pool._host.runtime.runner import Runner
from worker_pool._results import Delivery
from worker_pool._store import messages
from worker_pool._store.sessions import SessionRow


async def send(
    registry: Registry,
    spec: SessionSpec,
    text: str,
    files: Iterable[FileArgument] | None,
    kind: MessageKind,
    *,
    final: bool,
    call: str | None,
) -> list[Delivery]:
    """`call` is the id by which a repeat of this send is known, if it has one."""
    new_files, context = check_files(files), registry.context
    is_blank = isinstance(text, str) and (not text or text.isspace())
    text = "" if new_files and is_blank else checks.words("the text", text)
    async with registry.hold(spec.id) as runner:
        # A repeat must not start a closed session afresh, nor need files that are gone by now.
        row, store = runner.row_if_any, context.store
        if call and row and (handles := await store.run(messages.of_call, row.number, call)):
            return await runner.sender.settled(row.number, handles)
        # A sink that comments on a closed session's last turn must not start it afresh.
        if not (runner.status.active or (runner.called_by_sink and runner.row_if_any)):
            await registry.change(spec.id, partial(lifetime.ensure, context, spec=spec))
        row = sendable_row(runner)
        lifetime.check_spec(context, row, spec)
        turn = runner.current_turn if kind is MessageKind.INTERIM else None
        if turn and not turn.deliver:
            raise InvalidRequest("this turn is kept out of the chat, so it can send no message")
        return await runner.sender.send(
            row.number,
            turn.number if turn else None,
            kind,
            text,
            row.route,
            final=final,
            files=new_files,
            call=call,
        )


def stored_row(runner: Runner) -> SessionRow:
    if runner.row_if_any is None:
        raise HandleNotFound(f"there is no session {runner.id!r}, and so no message of it")
    return runner.row_if_any


def sendable_row(runner: Runner) -> SessionRow:
    if runner.status.transferring:
        raise InvalidRequest(f"session {runner.id!r} is being transferred: wait for that to end")
    return stored_row(runner)
