"""Kills `serve --outbox` and its HTTP clients at random. Run it with a folder and a kill count.

It imports everything once and forks each victim, since a few hundred starts of Python would take
minutes. The clients append what they take and acknowledge to `log` in the folder, as JSON lines.
"""

import json
import os
import random
import signal
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

import worker_pool.control  # noqa: F401 (each forked `serve` inherits it)
from worker_pool._cli.client import PoolClient, session_path
from worker_pool._cli.serve import serve_command
from worker_pool._cli.text import CommandError

SESSIONS = ["a", "b", "c"]
CLIENTS = 2
KILLS_PER_PROMPT = 10
SHARE_OF_SERVE_KILLS = 0.15
WORDS_PER_PROMPT = 20
SETTINGS = "[outbox]\nmax_chars = 12\n"
TIMEOUT_S = 60


def fork(work):
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert os.waitpid(pid, 0)[1] == signal.SIGKILL, "a victim ended by itself"


def call_until_served(call, *args, **fields):
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(CommandError):
            return call(*args, TIMEOUT_S, **fields)
        time.sleep(0.02)
    raise TimeoutError(args)


def serve(folder):
    words = ["--outbox", "--state-dir", folder / "state", "--config", folder / "pool.toml"]
    serve_command([*map(str, words)])


def take_and_acknowledge(pool, log):
    def note(**row):
        os.write(log, json.dumps(row).encode() + b"\n")

    while True:
        taken = call_until_served(
            pool.post, "/api/outbox/take", lease_s=0.3, previews=False, typing=False
        )
        for item in taken["items"]:
            note(took=item)
            time.sleep(random.uniform(0, 0.004))
            receipt = item["receipt"]
            call_until_served(
                pool.post, "/api/outbox/ack", receipt=receipt, status="sent", platform_id=receipt
            )


def wait_for_traffic(log):
    size, deadline = os.fstat(log).st_size, time.monotonic() + 0.1
    while os.fstat(log).st_size == size and time.monotonic() < deadline:
        time.sleep(0.001)


def main(folder, kills):
    (folder / "pool.toml").write_text(SETTINGS)
    pool, chance = PoolClient(folder / "state"), random.Random(1)
    log = os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    roles = [lambda: serve(folder), *[lambda: take_and_acknowledge(pool, log)] * CLIENTS]
    pids, turns = [fork(role) for role in roles], []
    try:
        for number in range(kills):
            if number % KILLS_PER_PROMPT == 0:
                id, turn_id = chance.choice(SESSIONS), f"t{number}"
                prompt = " ".join(f"{turn_id}.{word}" for word in range(WORDS_PER_PROMPT))
                call_until_served(
                    pool.post, session_path(id, "turns"), prompt=prompt, turn_id=turn_id
                )
                turns.append((session_path(id, "turns", turn_id), prompt))
            wait_for_traffic(log)
            time.sleep(chance.uniform(0, 0.005))
            victim = 0 if chance.random() < SHARE_OF_SERVE_KILLS else chance.randint(1, CLIENTS)
            kill(pids[victim])
            pids[victim] = fork(roles[victim])
            if victim == 0:
                call_until_served(pool.get, "/api/sessions", memory=False)
        for path, prompt in turns:
            settled = call_until_served(pool.get, f"{path}/deliveries")
            print(
                json.dumps(
                    {"prompt": prompt, "reply": call_until_served(pool.get, path), **settled}
                )
            )
        for id in SESSIONS:  # A close returns once the turns' ends are acknowledged too.
            call_until_served(pool.post, session_path(id, "close"))
    finally:
        for pid in pids:
            kill(pid)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
