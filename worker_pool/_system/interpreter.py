"""Runs one of the pool's modules in a Python that sees none of the host's own modules.

A bot may have a module of its own that is named `bridge`, so the host never imports ours.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path


def command(module: str) -> list[str]:
    # Without the columns for tracebacks, the code is smaller, and so is each worker.
    return [sys.executable, "-P", "-S", "-X", "no_debug_ranges", "-m", module]


def environment() -> dict[str, str]:
    """The standard library comes first, so that no old backport in site-packages shadows it."""
    specs = [find_spec(name) for name in ("json", "worker_pool", "msgpack", "psutil")]
    homes = [Path(spec.origin).absolute().parents[1] for spec in specs if spec and spec.origin]
    return os.environ | {"PYTHONPATH": os.pathsep.join(dict.fromkeys(map(str, homes)))}
