"""The transcript formats, by name."""

from bridge.formats.acp import AcpFormat
from bridge.formats.base import TranscriptFormat
from bridge.formats.claude import ClaudeFormat
from bridge.formats.codex import CodexFormat
from bridge.formats.pi import PiFormat

FORMATS: dict[str, type[TranscriptFormat]] = {
    "claude": ClaudeFormat,
    "codex": CodexFormat,
    "pi": PiFormat,
    "acp": AcpFormat,
}
