"""Adopted terminals: passes prompts to a Claude Code that a person runs in a tmux pane."""

from worker_pool._worker.terminal.relay import follow_terminal, recover_terminal

__all__ = ["follow_terminal", "recover_terminal"]
