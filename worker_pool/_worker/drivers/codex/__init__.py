"""Drives `codex app-server`, which calls a conversation a thread."""

from worker_pool._worker.drivers.codex.command import native_binary
from worker_pool._worker.drivers.codex.driver import CodexDriver

__all__ = ["CodexDriver", "native_binary"]
