"""Reads the transcripts of Claude Code, Codex and pi, and the pool's own of ACP agents, as turns.

The names below are public. The submodules serve the pool's workers, and may change.
"""

from bridge.reading import FormatError, Turn, read_turns
from bridge.turns import Outcome

__all__ = ["FormatError", "Outcome", "Turn", "read_turns"]
