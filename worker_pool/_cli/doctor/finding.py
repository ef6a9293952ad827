"""The result of one of `doctor`'s checks."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "skipped", "warning", "problem"]
"""Only a `problem` would stop a turn."""


@dataclass(frozen=True)
class Finding:
    subject: str
    check: str
    status: Status
    message: str
    cure: str | None = None
