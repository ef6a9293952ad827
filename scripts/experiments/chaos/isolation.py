"""Gives a storm its own processes, network and disk, where the system allows namespaces."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

INSIDE = "CHAOS_IN_NAMESPACE"
UNSHARE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
INIT = ["sh", "-c", '"$@"; exit $?', "sh"]
"""The shell stays as process 1, where it reaps every process that loses its parent."""
OFFLINE = Path(__file__).parents[2] / "offline"
DISK_BYTES = 4 * 1024**3
MS_REMOUNT, MNT_DETACH = 32, 2


def is_inside() -> bool:
    return INSIDE in os.environ


def enter(*, offline: bool) -> None:
    """Run this program again in new pid and mount namespaces. Return if that is not allowed."""
    if is_inside():
        return
    prefix = [str(OFFLINE)] if offline else []
    unshare = UNSHARE if os.geteuid() == 0 else [*UNSHARE, "--map-root-user"]
    if shutil.which("unshare") and not subprocess.call(
        [*unshare, "true"], stderr=subprocess.DEVNULL
    ):
        words = [*unshare, *INIT, *prefix, sys.executable, *sys.orig_argv[1:]]
        os.execvpe(words[0], words, os.environ | {INSIDE: "1"})


class Disk:
    """A tmpfs that only this storm sees. Shrinking it to its contents fills it in no time."""

    def __init__(self, path: Path) -> None:
        self._path, self._libc = path, ctypes.CDLL(None, use_errno=True)
        if not self._mount(DISK_BYTES, 0):
            raise OSError(ctypes.get_errno(), f"no tmpfs can be mounted on {path}")

    def fill(self) -> bool:
        """Return False if a write came between the measuring and the shrinking."""
        return self._mount(shutil.disk_usage(self._path).used, MS_REMOUNT)

    def free(self) -> None:
        if not self._mount(DISK_BYTES, MS_REMOUNT):
            raise OSError(ctypes.get_errno(), f"{self._path} can't be enlarged")

    def unmount(self, *, keep_files: bool) -> None:
        copy = self._path.with_suffix(".copy")
        if keep_files:
            subprocess.run(["cp", "-a", self._path, copy], check=True)
        self._libc.umount2(bytes(self._path), MNT_DETACH)
        if keep_files:
            copy.replace(self._path)

    def _mount(self, size: int, flags: int) -> bool:
        options = f"size={max(size, 1)},mode=700".encode()
        return not self._libc.mount(b"storm", bytes(self._path), b"tmpfs", flags, options)
