"""The drivers, by the name of their agent. They load late, so that `loading` sets the order."""

from functools import cache
from importlib import import_module

from worker_pool._worker.drivers.base import Driver

DRIVERS = {
    "claude": "claude.ClaudeDriver",
    "demo": "claude.DemoDriver",
    "codex": "codex.CodexDriver",
    "pi": "pi.PiDriver",
    "acp": "acp.driver.AcpDriver",
    "gemini": "acp.gemini.GeminiDriver",
    "grok": "acp.grok.GrokDriver",
    "hermes": "acp.hermes.HermesDriver",
    "opencode": "acp.opencode.OpenCodeDriver",
}


@cache
def driver_class(name: str) -> type[Driver]:
    module, _, attribute = DRIVERS[name].rpartition(".")
    found: type[Driver] = getattr(import_module(f"{__name__}.{module}"), attribute)
    return found
