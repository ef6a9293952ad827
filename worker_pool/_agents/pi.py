"""pi's record."""

import math
import os

from worker_pool._agents import providers
from worker_pool._agents.base import Agent
from worker_pool._agents.kind import (
    Copy,
    Home,
    Json,
    Kind,
    LinkedLogin,
    Transcripts,
    Variables,
    pop_flag,
    under,
)

FOLDER = ".pi/agent"


def _locate(args: list[str], paths: dict[str, str]) -> None:
    if chosen := pop_flag(args, "--agent-dir"):
        paths[FOLDER] = os.path.abspath(os.path.join(paths[""], chosen.removeprefix("~/")))


def _expires_at(login: Json) -> float:
    times_ms = (one["expires"] for one in login.values() if one.get("type") == "oauth")
    return float(min(times_ms, default=math.inf)) / 1000


class Pi(Agent):
    """pi, in its RPC mode."""

    _kind = Kind(
        name="pi",
        program=["pi"],
        oldest_version="0.73.1",
        driver="pi.PiDriver",
        format="pi",
        home=Home(
            folders={"PI_CODING_AGENT_DIR": FOLDER},
            locate=_locate,
            linked=[
                *under(FOLDER, "*.md bin/* extensions git mcp.json models.json npm prompts"),
                *under(FOLDER, "skills/* themes"),
                ".agents/skills",
            ],
            copied=[Copy(f"{FOLDER}/settings.json"), Copy(f"{FOLDER}/trust.json")],
            settings=under(FOLDER, "settings.json models.json mcp.json auth.json"),
            login=LinkedLogin(f"{FOLDER}/auth.json", lock=None, expires_at=_expires_at),
            left_out=under(FOLDER, "auth.json* *.lock *.log"),
            tied_to_path=[],
            filed_by_cwd=[],
            transcripts=Transcripts(FOLDER, "sessions/**/*_{}.jsonl", indexes=[]),
        ),
        variables=Variables(
            passed=["PI_*", *providers.KEYS],
            providers=providers.WITH_WIDER_KEYS,
            withheld=["PI_CODING_AGENT_SESSION_DIR"],
        ),
    )

    @staticmethod
    def _copies_for(model: str | None, instructions: str) -> list[Copy]:
        return [Copy(f"{FOLDER}/APPEND_SYSTEM.md", added=instructions)] if instructions else []
