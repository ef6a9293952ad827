"""The drivers of Claude Code and of the demo agent."""

from worker_pool._worker.drivers.claude.driver import ClaudeDriver

__all__ = ["ClaudeDriver"]
