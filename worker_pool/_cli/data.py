"""`export`, `import`, `backup` and `purge`. The running pool reads and writes the files."""

import click

from worker_pool._cli import options
from worker_pool._cli.client import PoolClient, session_path
from worker_pool._cli.text import line, print_json, print_result

DAY_S = 24 * 60 * 60


@click.command("export")
@click.argument("id")
@click.argument("file")
@options.one_pool
@options.long_timeout
@options.as_json
def export_command(id: str, file: str, client: PoolClient, timeout_s: float, as_json: bool) -> None:
    """Write a session to one archive.

    This waits until the session is at rest, and suspends it.
    """
    answer = client.post(session_path(id, "export"), timeout_s, path=options.absolute(file))
    print_result(answer, f"Exported {id} to {file}", as_json)


@click.command("import")
@click.argument("file")
@click.option("--id", metavar="ID", help="The new session's id. Default: the archive's.")
@click.option("--cwd", metavar="DIR", help="The new session's folder.")
@options.one_pool
@options.long_timeout
@options.as_json
def import_command(
    file: str, id: str | None, cwd: str | None, client: PoolClient, timeout_s: float, as_json: bool
) -> None:
    """Make a session from an archive."""
    fields = {"path": options.absolute(file), "id": id, "cwd": cwd and options.absolute(cwd)}
    answer = client.post("/api/import", timeout_s, **fields)
    print_result(answer, f"Imported {answer['id']}", as_json)


@click.command("backup")
@click.argument("folder", metavar="DIR")
@options.one_pool
@options.long_timeout
@options.as_json
def backup_command(folder: str, client: PoolClient, timeout_s: float, as_json: bool) -> None:
    """Copy the state folder, while the pool goes on.

    DIR must be new or empty.
    """
    answer = client.post("/api/backup", timeout_s, folder=options.absolute(folder))
    print_result(answer, f"Backed up to {folder}", as_json)


@click.command("purge")
@click.option(
    "--inactive-days",
    "days",
    metavar="N",
    required=True,
    type=click.FloatRange(0, 10**6),
    callback=options.reject_nan,
    help="How long a session must have been inactive.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be deleted, and delete nothing.")
@options.one_pool
@options.long_timeout
@options.as_json
def purge_command(
    days: float, dry_run: bool, client: PoolClient, timeout_s: float, as_json: bool
) -> None:
    """Delete the sessions that have long been inactive."""
    answer = client.post("/api/purge", timeout_s, inactive_for_s=days * DAY_S, dry_run=dry_run)
    if as_json:
        print_json(answer)
        return
    for id in answer["ids"]:
        click.echo(line(id))
    total = f"{len(answer['ids']):,}"
    click.echo(f"Dry run: {total} would be deleted" if dry_run else f"Total: {total} deleted")
