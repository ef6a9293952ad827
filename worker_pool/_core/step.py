"""What the machine's rules work on while they handle one input."""

from dataclasses import dataclass, field

from worker_pool._core.effects import Effect
from worker_pool._core.status import Status
from worker_pool._limits import Limits


@dataclass
class MachineStep:
    """A rule reads `limits` and `now`, changes `status`, and appends to `effects`."""

    status: Status
    limits: Limits
    now: float = 0
    effects: list[Effect] = field(default_factory=list)
