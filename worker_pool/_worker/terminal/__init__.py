"""Attends a Claude Code that a person runs in a tmux pane."""

from worker_pool._worker.terminal.attending import attend, recover_terminal

__all__ = ["attend", "recover_terminal"]
