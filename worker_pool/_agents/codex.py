"""Codex's record."""

import binascii
import json
import math
from datetime import datetime

from worker_pool._agents import providers
from worker_pool._agents.base import Agent
from worker_pool._agents.kind import (
    Home,
    Json,
    Kind,
    LinkedLogin,
    Provider,
    Transcripts,
    Variables,
    under,
)

FOLDER = ".codex"
INDEX = f"{FOLDER}/state_*.sqlite*"
REFRESH_AFTER_S = 8 * 24 * 3600


def _expires_at(login: Json) -> float:
    """Codex goes by the access token's own expiry, and else by the age of the last refresh."""
    if not (tokens := login.get("tokens")):
        return math.inf
    _, *claims = tokens["access_token"].replace("-", "+").replace("_", "/").split(".")
    if claims and (expiry := json.loads(binascii.a2b_base64(claims[0] + "==")).get("exp")):
        return float(expiry)
    return datetime.fromisoformat(login["last_refresh"]).timestamp() + REFRESH_AFTER_S


class Codex(Agent):
    """Codex, as `codex app-server`."""

    _kind = Kind(
        name="codex",
        program=["codex"],
        oldest_version="0.153.0",
        driver="codex.CodexDriver",
        format="codex",
        home=Home(
            folders={"CODEX_HOME": FOLDER},
            locate=None,
            linked=[
                *under(FOLDER, "*.toml *.md .env .credentials.json hooks.json hooks agents"),
                *under(FOLDER, "plugins/cache prompts rules/* skills/*"),
                *under(".agents", "plugins skills"),
            ],
            copied=[],
            settings=[*under(FOLDER, "config.toml hooks.json"), "/etc/codex/*.toml"],
            login=LinkedLogin(f"{FOLDER}/auth.json", lock=None, expires_at=_expires_at),
            left_out=under(
                FOLDER,
                "auth.json* .credentials.json* .tmp cache installation_id log logs_*.sqlite*"
                " models_cache.json shell_snapshots skills/.system state_*.sqlite* tmp",
            ),
            tied_to_path=[INDEX],
            filed_by_cwd=[],
            transcripts=Transcripts(
                FOLDER,
                "*sessions/**/rollout-*T??-??-??-{}[._]*",
                indexes=[INDEX, f"{FOLDER}/thread_history_*.sqlite*"],
            ),
        ),
        variables=Variables(
            passed=["OPENAI_*", "CODEX_*", "RUST_LOG"],
            providers=[Provider(["amazon-bedrock"], providers.AWS, [providers.AWS_LOGIN])],
            withheld=["CODEX_SQLITE_HOME", "CODEX_THREAD_ID"],
        ),
    )
