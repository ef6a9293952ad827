"""The record of an agent of which the pool knows only that it speaks ACP."""

from dataclasses import dataclass

from worker_pool._agents.base import Agent
from worker_pool._agents.kind import Home, Kind, Variables
from worker_pool._errors import InvalidRequest


@dataclass(frozen=True, kw_only=True)
class Acp(Agent):
    """Any agent that speaks the Agent Client Protocol on stdio. `command` is its command line.

    It gets none of the operator's files and keys, but for those that `share` and `pass_env` name.
    `auth_method` is the id of one of the agent's ways to log in, which is used at each start.
    """

    auth_method: str | None = None

    _kind = Kind(
        name="acp",
        program=[],
        oldest_version=None,
        driver="acp.driver.AcpDriver",
        format="acp",
        home=Home(
            folders={},
            locate=None,
            linked=[],
            copied=[],
            settings=[],
            login=None,
            left_out=[],
            tied_to_path=[],
            filed_by_cwd=[".*"],
            transcripts=None,
        ),
        variables=Variables(passed=[], providers=[], withheld=[]),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.auth_method, str | None):
            raise InvalidRequest("auth_method must be the id of a method, or None")
        if not (self.command or self._kind.program):
            example = 'command = ["qwen", "--acp"]'
            raise InvalidRequest(f"an ACP agent needs its whole command line, such as {example}")
