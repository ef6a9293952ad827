"""A small disk that really fills. Only a process with a mount namespace of its own may mount it."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


def run_on_small_disk(scenario, tmp_path, megabytes=16):
    """Await an importable function of the disk and of another folder, in a process of its own."""
    (disk := tmp_path / "disk").mkdir()
    mount = f'mount -t tmpfs -o size={megabytes}m tmpfs "$0" && exec "$@"'
    on_tmpfs = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, disk]
    if sys.platform != "linux" or subprocess.run([*on_tmpfs, "true"]).returncode:
        pytest.skip("this system allows no mount namespace")
    program = (
        f"import asyncio, pathlib, sys, {scenario.__module__} as it\n"
        f"asyncio.run(it.{scenario.__name__}(*map(pathlib.Path, sys.argv[1:])))"
    )
    script = [sys.executable, "-c", program, disk, tmp_path / "elsewhere"]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run([*on_tmpfs, *script], env=env, check=True)


def fill(path):
    with open(path, "ab", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(4096))


@contextmanager
def filled(disk):
    fill(disk / "filler")
    yield
    (disk / "filler").unlink()
