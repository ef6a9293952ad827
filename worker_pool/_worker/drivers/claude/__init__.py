"""Drives Claude Code, and the demo agent, which speaks the same protocol."""

from worker_pool._worker.drivers.claude.driver import ClaudeDriver

__all__ = ["ClaudeDriver"]
