"""Starts a program under the first kind of confinement that this machine gives."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from worker_pool._ipc.protocol import Confinement, SandboxKind
from worker_pool._worker.sandbox import kernel, landlock, namespace

INHERITED_AS_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT)
KINDS: dict[SandboxKind, Callable[[Confinement], None]] = {
    "namespace": namespace.confine,
    "landlock": landlock.confine,
}
UNAVAILABLE, FAILED = b"U", b"F"
NO_CONFINEMENT = (
    "this machine can't confine an agent. It has no user namespace ({namespace}) and no Landlock "
    "({landlock}). Allow user namespaces, or use Linux 6.2 or newer with Landlock on, or pass "
    "sandbox=None if the agent may read everything that your program can"
)
NOT_LINUX = (
    "only Linux can confine an agent: pass sandbox=None if it may read everything that your "
    "program can"
)


def spawn(
    argv: list[str],
    env: dict[str, str],
    stdio: Sequence[int],
    plan: Confinement | None,
) -> tuple[int, SandboxKind | None]:
    """Start the program, and return its pid and its confinement's kind.

    It gets a process group of its own, so that a tool's `kill 0` can't reach the worker.
    Only a try tells which kind works. If none does this raises `PermissionError`, and nothing runs.
    """
    if plan is None:
        actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(stdio)]
        return os.posix_spawn(
            argv[0], argv, env, file_actions=actions, setpgroup=0, setsigdef=INHERITED_AS_IGNORED
        ), None
    if sys.platform != "linux":
        raise PermissionError(NOT_LINUX)
    causes: dict[str, str] = {}
    for kind in KINDS:
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            _become(argv, env, stdio, plan, kind, writer)
        os.close(writer)
        with open(reader, "rb", buffering=0) as pipe:
            failure = pipe.read()  # A successful exec closes the pipe.
        if not failure:
            return pid, kind
        os.waitpid(pid, 0)
        causes[kind] = os.fsdecode(failure[1:])
        if failure[:1] == FAILED:
            raise PermissionError(causes[kind])
    raise PermissionError(NO_CONFINEMENT.format_map(causes))


def _become(
    argv: list[str],
    env: dict[str, str],
    stdio: Sequence[int],
    plan: Confinement,
    kind: SandboxKind,
    failures: int,
) -> NoReturn:
    try:
        os.setpgid(0, 0)
        for number, fd in enumerate(stdio):
            os.dup2(fd, number)
        for number in INHERITED_AS_IGNORED:
            signal.signal(number, signal.SIG_DFL)
        KINDS[kind](plan)
        if kind == "namespace" and "/tmp" not in plan.paths:
            env = env | {"TMPDIR": "/tmp"}  # A socket's path has room for only 107 bytes.
        try:
            os.execve(argv[0], argv, env)
        except (FileNotFoundError, PermissionError) as error:
            cure = "name its folder and its interpreter's in Sandbox(read=...)"
            raise OSError(
                f"{argv[0]} can't run in the sandbox ({error.strerror}): {cure}"
            ) from None
    except BaseException as error:
        mark = UNAVAILABLE if isinstance(error, kernel.Unavailable) else FAILED
        os.write(failures, mark + os.fsencode(str(error)))
    finally:
        os._exit(127)
