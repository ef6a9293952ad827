"""The drivers, by the name of their agent."""

from worker_pool._worker.drivers.base import Driver
from worker_pool._worker.drivers.claude import ClaudeDriver, DemoDriver
from worker_pool._worker.drivers.codex import CodexDriver
from worker_pool._worker.drivers.pi import PiDriver

DRIVERS: dict[str, type[Driver]] = {
    "claude": ClaudeDriver,
    "codex": CodexDriver,
    "demo": DemoDriver,
    "pi": PiDriver,
}
