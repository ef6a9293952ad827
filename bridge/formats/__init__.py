"""The transcript formats, by name."""

from bridge.formats.claude import ClaudeTurns
from bridge.formats.codex import CodexTurns
from bridge.formats.pi import PiTurns
from bridge.queue import TurnQueue

FORMATS: dict[str, type[TurnQueue]] = {"claude": ClaudeTurns, "codex": CodexTurns, "pi": PiTurns}
