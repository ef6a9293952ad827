"""Wraps the demo agent: leaves a child behind as a tool would, and notices one left before.

Run as `cli.py LOCKS_FOLDER OVERLAPS_FILE COMMAND…`. The CLI and its child both hold the session's
lock, so it is free only if nothing of the last generation is alive.
"""

import fcntl
import os
import sys

locks, overlaps, *command = sys.argv[1:]
session = os.environ["WORKER_POOL_SESSION_ID"]
lock = os.open(os.path.join(locks, session), os.O_RDWR | os.O_CREAT)
os.set_inheritable(lock, True)
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    with open(overlaps, "a") as file:
        file.write(f"{session}\n")
os.posix_spawnp("sleep", ["sleep", "3600"], os.environ, setpgroup=0)
os.execv(command[0], command)
