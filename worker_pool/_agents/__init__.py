"""The agents. Each has one record here, which says all that the pool knows of its CLI.

In the host an agent is plain data, and its driver runs in the worker.
"""

from worker_pool._agents.acp import Acp
from worker_pool._agents.base import Agent, Sandbox, Start
from worker_pool._agents.claude import ClaudeCode
from worker_pool._agents.codex import Codex
from worker_pool._agents.demo import Demo
from worker_pool._agents.gemini import Gemini
from worker_pool._agents.grok import Grok
from worker_pool._agents.hermes import Hermes
from worker_pool._agents.kind import Kind
from worker_pool._agents.opencode import OpenCode
from worker_pool._agents.pi import Pi

AGENTS: dict[str, type[Agent]] = {
    agent._kind.name: agent
    for agent in (Demo, ClaudeCode, Codex, Pi, Hermes, Grok, OpenCode, Gemini, Acp)
}


def kind_of(name: str) -> Kind:
    return AGENTS[name]._kind


__all__ = [
    "AGENTS",
    "Acp",
    "Agent",
    "ClaudeCode",
    "Codex",
    "Demo",
    "Gemini",
    "Grok",
    "Hermes",
    "OpenCode",
    "Pi",
    "Sandbox",
    "Start",
    "kind_of",
]
