"""Confines a process in a user and mount namespace, whose root holds only the plan's paths."""

import os
import stat
import struct
from contextlib import suppress

from worker_pool._ipc.protocol import Confinement
from worker_pool._worker.sandbox import kernel, landlock

NEW_USER, NEW_MOUNTS, NEW_IPC = 0x10000000, 0x20000, 0x8000000
NO_SETUID_OR_DEVICES = 6
CURRENT_FOLDER, EMPTY_PATH, RECURSIVE = -100, 0x1000, 0x8000
CLONE, FROM_DESCRIPTOR, DETACH = 1, 4, 2
READ_ONLY = struct.pack("QQQQ", 1, 0, 0, 0)

DEVICES = {f"/dev/{name}": "write" for name in ("full", "null", "random", "tty", "urandom", "zero")}
LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/ptmx": "pts/ptmx",
    "/dev/stderr": "fd/2",
    "/dev/stdin": "fd/0",
    "/dev/stdout": "fd/1",
    "/var/tmp": "/tmp",
}
KERNEL_SETTINGS = {f"/proc/{name}": "read" for name in ("bus", "irq", "sys", "sysrq-trigger")}
"""Root may write these even from a namespace, and could so have the kernel run any program."""


def is_root() -> bool:
    """True only for the machine's root, and not for that of a container with no privilege."""
    return os.access("/proc/sys/kernel/core_pattern", os.W_OK)


def confine(plan: Confinement) -> None:
    cwd = os.getcwd()
    paths = {"/proc": "write", **DEVICES, **(KERNEL_SETTINGS if is_root() else {})}
    paths |= {path: access for path, access in plan.paths.items() if access != "list"}
    try:
        # Where only AppArmor objects, `unshare` succeeds and the steps after it fail.
        _enter_user_namespace(NEW_IPC)
        own_tmp = _clone(plan.tmp, "write")
        os.close(_clone(plan.tmp, "read"))
    except OSError as error:
        raise kernel.Unavailable(f"{error.filename}: {error.strerror}") from None
    trees = {} if "/tmp" in paths else {"/tmp": own_tmp}
    for path, access in paths.items():
        if access != "hide":
            with suppress(FileNotFoundError):
                trees[path] = _clone(path, access)
    _enter_empty_root(plan.tmp)
    covers = {path for path, access in paths.items() if access == "hide"}
    if "/tmp" not in paths:
        covers |= _tops_in_tmp([*paths, *plan.links]) - trees.keys()
    _mount_all(trees, covers)
    for path, target in (LINKS | plan.links).items():
        with suppress(OSError):  # A folder that is mounted has the link already.
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(target, path)
    for path in ("/", *covers):  # A write there must fail, and not vanish at the next suspend.
        kernel.call(kernel.MOUNT_SETATTR, CURRENT_FOLDER, path, 0, READ_ONLY, len(READ_ONLY))
    _enter_user_namespace(0)  # The second one locks the mounts, also against root.
    os.chdir(cwd)
    kernel.forbid_new_privileges()
    landlock.keep_to_itself()


def _enter_user_namespace(more_flags: int) -> None:
    uid, gid = os.geteuid(), os.getegid()
    kernel.call("unshare", NEW_USER | NEW_MOUNTS | more_flags)
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items():
        fd = os.open(f"/proc/self/{name}", os.O_WRONLY)
        os.write(fd, text.encode())
        os.close(fd)


def _clone(path: str, access: str) -> int:
    """Return a copy of the mounts at this path, which is attached nowhere yet."""
    flags = CLONE | RECURSIVE | os.O_CLOEXEC
    tree = kernel.call(kernel.OPEN_TREE, CURRENT_FOLDER, path, flags, about=path)
    if access != "write":
        flags = EMPTY_PATH | RECURSIVE
        kernel.call(kernel.MOUNT_SETATTR, tree, "", flags, READ_ONLY, len(READ_ONLY), about=path)
    return tree


def _enter_empty_root(any_folder: str) -> None:
    try:
        _mount_new("tmpfs", any_folder, "mode=0755")
        os.chdir(any_folder)
        kernel.call("pivot_root", ".", ".")
        kernel.call("umount2", ".", DETACH)
    except OSError as error:
        raise kernel.Unavailable(f"{error.filename}: {error.strerror}") from None
    os.chdir("/")


def _tops_in_tmp(paths: list[str]) -> set[str]:
    """The way to a path under the real /tmp is built in a cover, and not in the agent's files."""
    return {
        "/tmp/" + path.split("/")[2]
        for path in paths
        if path.startswith("/tmp/") and path.count("/") > 2
    }


def _mount_all(trees: dict[str, int], covers: set[str]) -> None:
    if "/dev" not in trees:
        for path in ("/dev/pts", "/dev/shm"):
            os.makedirs(path)
        _mount_new("devpts", "/dev/pts", "newinstance,ptmxmode=0666,mode=620", flags=0)
        _mount_new("tmpfs", "/dev/shm", "mode=1777")
    for path in sorted(trees.keys() | covers):
        tree = trees.get(path)
        _make_mount_point(path, is_folder=tree is None or stat.S_ISDIR(os.fstat(tree).st_mode))
        if tree is None:
            _mount_new("tmpfs", path, "mode=0700")
        else:
            arguments = tree, "", CURRENT_FOLDER, path, FROM_DESCRIPTOR
            kernel.call(kernel.MOVE_MOUNT, *arguments, about=path)


def _make_mount_point(path: str, *, is_folder: bool) -> None:
    with suppress(FileNotFoundError):
        mode = os.lstat(path).st_mode
        if not stat.S_ISLNK(mode) and stat.S_ISDIR(mode) == is_folder:
            return
        # The agent has left something else at this place in its own /tmp.
        os.rename(path, f"{path}.{os.urandom(4).hex()}")
    os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
    if not is_folder:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def _mount_new(kind: str, path: str, options: str, flags: int = NO_SETUID_OR_DEVICES) -> None:
    kernel.call("mount", kind, path, kind, flags, options, about=path)
