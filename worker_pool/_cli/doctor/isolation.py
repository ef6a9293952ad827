"""Checks that sessions are kept apart: by a try with marker files, and in the store."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from worker_pool import Demo, Pool, Sandbox, StartFailed, StoreError
from worker_pool._cli.doctor.finding import Finding
from worker_pool._cli.doctor.folders import open_store

SUBJECT = "isolation"
MAX_LISTED = 20
PROBE = """
folder=$(dirname "$WORKER_POOL_STATE_DIR")
for marker in "$WORKER_POOL_STATE_DIR/pool.db" "$folder/marker"; do
    cat "$marker" > /dev/null 2>&1 && echo "read $marker"
done > found
touch "$folder/written" 2> /dev/null && echo "write in $folder" >> found
cat "/proc/$HOST_PID/environ" > /dev/null 2>&1 && echo "read the host's variables" >> found
kill -0 "$HOST_PID" 2> /dev/null && echo signal > signals
exec "$@"
"""
KINDS = {"namespace": "a user and mount namespace", "landlock": "Landlock's file rules"}
SHARED_FOLDERS = """
SELECT id FROM sessions WHERE NOT closed AND pane IS NULL AND cwd IN (
    SELECT cwd FROM sessions WHERE NOT closed AND cwd LIKE '/%' GROUP BY cwd HAVING count(*) > 1
) ORDER BY number
"""
SHARED_HOMES = """SELECT id FROM sessions WHERE NOT closed AND ({}) ORDER BY number"""


async def check_machine(*, is_needed: bool) -> list[Finding]:
    """Start a confined probe. `is_needed` is false if no agent asks for a sandbox."""
    command = ["/bin/sh", "-c", PROBE, "sh", *Demo._kind.program]
    agent = Demo(command=command, env={"HOST_PID": str(os.getpid())}, sandbox=Sandbox())
    with tempfile.TemporaryDirectory(prefix="worker-pool-doctor-") as folder:
        Path(folder, "marker").touch()
        try:
            async with Pool(agent, state_dir=Path(folder, "state")) as pool:
                await pool.session("probe").wake()
                info = await pool.session("probe").info()
        except (StartFailed, StoreError) as error:
            message = "this machine can't confine an agent"
            return [
                Finding(
                    SUBJECT, "sandbox", "problem" if is_needed else "warning", message, str(error)
                )
            ]
        assert info and info.sandbox
        found = Path(info.cwd, "found").read_text().splitlines()
        can_signal = Path(info.cwd, "signals").exists()
    findings = [
        Finding(
            SUBJECT,
            "sandbox",
            "ok",
            f"{info.sandbox}: agents are confined by {KINDS[info.sandbox]}",
        )
    ]
    if found:
        message = f"a confined agent could still {', and '.join(found)}"
        findings.append(
            Finding(SUBJECT, "markers", "problem", message, "run the pool on another kernel")
        )
    else:
        findings.append(Finding(SUBJECT, "markers", "ok", "a confined agent could reach none"))
    if can_signal:
        message = "an agent can signal the host and other agents, on this kernel"
        findings.append(
            Finding(
                SUBJECT, "signals", "warning", message, "use Linux 6.12 or newer, with Landlock on"
            )
        )
    return findings


def check_sessions(store: Path) -> Iterator[Finding]:
    """The store may be of an earlier format, if no pool has opened it since the upgrade."""
    with suppress(sqlite3.Error), closing(open_store(store)) as db:
        ((version,),) = db.execute("PRAGMA user_version")
        is_plain_acp = "shares_home" if version >= 3 else """bookmark LIKE '{"driver": "acp",%'"""
        checks = {
            "homes": (
                SHARED_HOMES.format(is_plain_acp),
                "the operator's home",
                "close each, to start it afresh",
            ),
            "folders": (
                SHARED_FOLDERS,
                "a work folder",
                "pass each a cwd of its own, or none, after closing it",
            ),
        }
        for check, (query, what, cure) in checks.items():
            if ids := [id for (id,) in db.execute(query)]:
                more = f", and {len(ids) - MAX_LISTED} more" * (len(ids) > MAX_LISTED)
                message = f"these sessions share {what}: {', '.join(ids[:MAX_LISTED])}{more}"
                yield Finding(SUBJECT, check, "warning", message, cure)
            else:
                yield Finding(SUBJECT, check, "ok", f"no sessions share {what}")
