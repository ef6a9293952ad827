"""`suspend`: asks one pool or several, and accounts for every session."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import as_completed
from dataclasses import dataclass

import click

from worker_pool._cli import options, threads
from worker_pool._cli.client import ErrorResponse, Json, NotRunning, PoolClient, session_path
from worker_pool._cli.prefixes import resolve
from worker_pool._cli.text import CommandError, line, print_json, warn

TIMEOUT_S = 300
"""The timeout is long because a pool may have hundreds of workers to retire."""
OFFLINE, UNKNOWN, NOT_FOUND = "supervisor_offline", "unknown", "session_not_active"
MEANINGS = {
    "suspended": ("suspended", ""),
    "deferred": ("deferred", "busy, so it goes when its turn ends"),
    "no_live_worker": ("skipped", "already dormant"),
    "adopt_suspend_unsupported": ("skipped", "a person's own terminal is never suspended"),
    "backend_not_suspendable": ("skipped", "its agent is not resumable"),
    "session_transferring": ("failed", "it is being transferred, so ask again"),
    NOT_FOUND: ("failed", "it has been closed"),
    OFFLINE: ("skipped", ""),
    UNKNOWN: ("failed", ""),
}
COLOURS = {"suspended": "green", "deferred": "yellow", "skipped": None, "failed": "red"}


@dataclass(frozen=True)
class Row:
    client: PoolClient | None
    session_id: str | None
    """None stands for all the sessions of a pool that could not be listed."""
    outcome: str
    detail: str = ""


@click.command("suspend")
@click.argument("ids", metavar="ID...|all", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Ask what would happen, and change nothing.")
@click.option("--force", is_flag=True, help="Interrupt a running turn instead of waiting for it.")
@click.option("--reason", metavar="TEXT", default="manual", help="Kept with each retirement.")
@options.many_pools
@options.or_cluster
@options.timeout
@options.as_json
def suspend_command(
    ids: tuple[str, ...],
    dry_run: bool,
    force: bool,
    reason: str,
    clients: list[PoolClient],
    timeout_s: float,
    as_json: bool,
) -> None:
    """Suspend sessions; a busy one after its turn.

    Each ID is a session's id, or a start that only one id has. The status is 1 if any failed.
    """
    if "all" in ids and len(ids) > 1:
        raise click.UsageError("give either ids or `all`")
    if "" in (*ids, reason):
        raise click.UsageError("an id or the reason is empty")
    suspender = Suspender(
        clients, timeout_s, {"dry_run": dry_run, "force": force, "reason": reason}
    )
    results = []
    for result in suspender.every() if ids == ("all",) else suspender.named([*dict.fromkeys(ids)]):
        results.append(result)
        if not as_json:
            click.echo(_line(result, dry_run, name_pool=len(clients) > 1))
    totals = Counter(_category(result, dry_run) for result in results)
    if as_json:
        print_json({"results": [_document(result) for result in results]})
    elif not results or any(result.outcome != OFFLINE for result in results):
        click.echo(_total(totals, dry_run))
    for problem in dict.fromkeys(one.detail for one in results if one.outcome == UNKNOWN):
        warn(f"{problem}, so the outcome for its sessions is unknown")
    if totals["failed"]:
        raise SystemExit(1)


@dataclass(frozen=True)
class Suspender:
    """Suspends sessions in several pools at once.

    Each pool must answer a question first. Otherwise a hung pool would be left with a suspend
    request, and would act on it whenever it recovered.
    """

    clients: list[PoolClient]
    timeout_s: float
    fields: Json

    def every(self) -> Iterator[Row]:
        asked = [threads.start(self._suspend_all, one) for one in self.clients]
        for future in as_completed(asked):
            yield from future.result()

    def named(self, typed: list[str]) -> Iterator[Row]:
        """Suspend whole ids at once. A prefix waits for every pool, since it may be ambiguous."""
        asked = {threads.start(self._suspend_whole, one, typed): one for one in self.clients}
        listed: dict[PoolClient, set[str]] = {}
        unread: list[Row] = []
        for future in as_completed(asked):
            try:
                listed[asked[future]], results = future.result()
                yield from results
            except CommandError as failure:
                unread.append(_failed_row(asked[future], None, failure))
        everywhere = set().union(*listed.values())
        done = everywhere.intersection(typed)
        unsure = any(row.outcome == UNKNOWN for row in unread) or any(one.gaps for one in listed)
        for prefix in (one for one in typed if listed and one not in everywhere):
            try:
                id = resolve(prefix, everywhere)
                if unsure:
                    raise CommandError(
                        "give the whole id, as a pool that may have it can't be read"
                    )
            except CommandError as failure:
                only = self.clients[0] if len(self.clients) == 1 else None
                yield Row(only, prefix, NOT_FOUND, failure.message)
                continue
            if id not in done:
                done.add(id)
                yield from (self._suspend(one, id) for one, ids in listed.items() if id in ids)
        for result in unread:
            yield from (Row(result.client, id, result.outcome, result.detail) for id in typed)

    def _suspend_all(self, client: PoolClient) -> list[Row]:
        try:
            client.sessions(self.timeout_s, live_only=True, memory=False)
            results = client.post("/api/suspend-all", TIMEOUT_S, **self.fields)["results"]
        except CommandError as failure:
            return [_failed_row(client, None, failure)]
        open_ones = (one for one in results if one["outcome"] != NOT_FOUND)
        rows = [Row(client, one["session_id"], one["outcome"]) for one in open_ones]
        return rows + [Row(client, None, UNKNOWN, gap) for gap in client.gaps]

    def _suspend_whole(self, client: PoolClient, typed: list[str]) -> tuple[set[str], list[Row]]:
        ids = {id for id in typed if client.info(id, self.timeout_s)}
        if len(ids) < len(typed):  # Only a prefix needs the ids of all the sessions.
            ids = {info["id"] for info in client.sessions(self.timeout_s, memory=False)}
        asked = [threads.start(self._suspend, client, id) for id in typed if id in ids]
        return ids, [future.result() for future in asked]

    def _suspend(self, client: PoolClient, id: str) -> Row:
        try:
            answer = client.post(session_path(id, "suspend"), TIMEOUT_S, **self.fields)
        except CommandError as failure:
            if isinstance(failure, ErrorResponse) and failure.code in MEANINGS:
                return Row(client, id, failure.code)
            return _failed_row(client, id, failure)
        return Row(client, id, answer["reason"])


def _failed_row(client: PoolClient, id: str | None, failure: CommandError) -> Row:
    outcome = OFFLINE if isinstance(failure, NotRunning) else UNKNOWN
    return Row(client, id, outcome, failure.message)


def _category(result: Row, dry_run: bool) -> str:
    if dry_run and result.outcome == UNKNOWN:
        return UNKNOWN
    return MEANINGS.get(result.outcome, MEANINGS[UNKNOWN])[0]


def _line(result: Row, dry_run: bool, *, name_pool: bool) -> str:
    category = _category(result, dry_run)
    name = "all" if result.session_id is None else result.session_id
    if name_pool and result.client and not result.detail:
        name += f" in {result.client.label}"
    detail = result.detail or MEANINGS.get(result.outcome, MEANINGS[UNKNOWN])[1]
    notes = [note for note in (result.outcome, detail) if note not in ("", category)]
    remark = f"  ({': '.join(notes)})" if notes else ""
    return f"{click.style(f'{category:9}', fg=COLOURS.get(category, 'red'))}  {line(name + remark)}"


def _total(totals: Counter[str], dry_run: bool) -> str:
    names = [*COLOURS, UNKNOWN] if totals[UNKNOWN] else list(COLOURS)
    counts = ", ".join(f"{totals[name]} {name}" for name in names)
    return f"Dry run, nothing changed: {counts}" if dry_run else f"Total: {counts}"


def _document(result: Row) -> Json:
    if result.outcome == NOT_FOUND and result.detail:
        warn(result.detail)
    origin = result.client.origin if result.client else {"state_dir": None}
    return origin | {"session_id": result.session_id, "outcome": result.outcome}
