"""Makes the `worker-pool` command that an agent runs, wherever the pool itself is installed."""

import os
import shlex
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from worker_pool._system.tree import Tree

NAME = "worker-pool"
PACKAGES = ("click", "worker_pool")
"""`send`, `edit` and `recall` need only these, so an agent sees no more of the host's folders."""
RUN = """
import importlib.util, sys
for name, folder in {packages!a}.items():
    spec = importlib.util.spec_from_file_location(name, folder + "/__init__.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
from worker_pool._cli import main
main()
"""
PYTHON = os.path.realpath(sys.executable)


def install(folder: str) -> None:
    """Write the command into this folder, unless it is there as it should be."""
    words = [PYTHON, "-I", "-S", "-c", RUN.format(packages=packages())]
    script = os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    os.makedirs(folder, 0o700, exist_ok=True)
    with Tree(folder) as tree:
        if tree.read(NAME, len(script)) != script or not os.access(f"{folder}/{NAME}", os.X_OK):
            with tree.replacing(NAME, durable=False) as file:
                os.fchmod(file.fileno(), 0o700)
                file.write(script)


@cache
def packages() -> dict[str, str]:
    specs = {name: find_spec(name) for name in PACKAGES}
    return {
        name: str(Path(spec.origin).resolve().parent)
        for name, spec in specs.items()
        if spec and spec.origin
    }
