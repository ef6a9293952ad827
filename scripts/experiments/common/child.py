"""Runs an experiment in a process of its own, which reports in lines of JSON.

That process has only the environment that it is given, and shares no GIL or heap with the display.
"""

import json
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROOT = Path(__file__).parents[3]
EXIT_TIMEOUT_S = 60


class ChildFailed(Exception):
    pass


@dataclass(frozen=True)
class Child:
    pid: int
    reports: Iterator[Json]
    release: Callable[[], None]
    """Calling this ends the child's `wait_for_release`. So does the death of this process."""


@contextmanager
def child(module: str, request: Json, env: Mapping[str, str]) -> Iterator[Child]:
    """Run a module as a child. Leaving the block while the child runs interrupts it."""
    process = subprocess.Popen(
        [sys.executable, "-m", f"scripts.experiments.{module}", json.dumps(request)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=ROOT,
        env=env,
        start_new_session=True,  # A second SIGINT, from Ctrl-C, would cut its cleanup short.
    )

    def reports() -> Iterator[Json]:
        assert process.stdout
        yield from map(json.loads, process.stdout)
        if code := process.wait():
            raise ChildFailed(f"{module} ended with code {code}: its error is above")

    assert process.stdin
    with process:
        try:
            yield Child(process.pid, reports(), process.stdin.close)
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(EXIT_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()


def request() -> Json:
    """Return the child's request. From then on, an interrupt ends the child with no traceback."""

    def explain(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        if kind is not KeyboardInterrupt:
            sys.__excepthook__(kind, error, trace)

    sys.excepthook = explain
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` ignores SIGINT.
    return dict(json.loads(sys.argv[1]))


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def wait_for_release() -> None:
    sys.stdin.read()
