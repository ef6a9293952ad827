"""The drivers, by the name of their agent."""

from worker_pool._worker.drivers.acp.driver import AcpDriver
from worker_pool._worker.drivers.acp.gemini import GeminiDriver
from worker_pool._worker.drivers.acp.grok import GrokDriver
from worker_pool._worker.drivers.acp.hermes import HermesDriver
from worker_pool._worker.drivers.acp.opencode import OpenCodeDriver
from worker_pool._worker.drivers.base import Driver
from worker_pool._worker.drivers.claude import ClaudeDriver, DemoDriver
from worker_pool._worker.drivers.codex import CodexDriver
from worker_pool._worker.drivers.pi import PiDriver

DRIVERS: dict[str, type[Driver]] = {
    "acp": AcpDriver,
    "claude": ClaudeDriver,
    "codex": CodexDriver,
    "demo": DemoDriver,
    "gemini": GeminiDriver,
    "grok": GrokDriver,
    "hermes": HermesDriver,
    "opencode": OpenCodeDriver,
    "pi": PiDriver,
}
