"""Hermes's record."""

import os
from contextlib import suppress

from worker_pool._agents import providers
from worker_pool._agents.acp import Acp
from worker_pool._agents.kind import Copy, Home, Json, Kind, LinkedLogin, Variables, pop_flag, under

FOLDER = ".hermes"
LATEST_ID = """
WITH RECURSIVE chain(id, depth) AS (
    SELECT ?, 0
    UNION ALL
    SELECT child.id, depth + 1 FROM chain
    JOIN sessions parent ON parent.id = chain.id AND parent.end_reason = 'compression'
    JOIN sessions child ON child.parent_session_id = parent.id AND child.source = parent.source
    WHERE child.started_at >= parent.ended_at AND depth < 10000
)
SELECT id FROM chain ORDER BY depth DESC LIMIT 1
"""
"""With `compression.in_place` off, each compaction continues the conversation under a new id."""


def _locate(args: list[str], paths: dict[str, str]) -> None:
    """The arguments name a profile, or else HERMES_HOME does, or else `active_profile`.

    That profile's files take the default one's place in the session's home.
    """
    folder = paths[FOLDER]
    is_profile = os.path.basename(os.path.dirname(folder)) == "profiles"
    root = os.path.dirname(os.path.dirname(folder)) if is_profile else folder
    name = pop_flag(args, "-p", "--profile")
    if not (name or is_profile):
        with suppress(FileNotFoundError), open(f"{root}/active_profile", errors="replace") as file:
            name = file.read().strip()
    if name:
        folder = paths[FOLDER] = root if name == "default" else f"{root}/profiles/{name}"
        if not os.path.isdir(folder):
            raise FileNotFoundError(f"Hermes has no profile {name!r}: {folder} does not exist")
    if not os.path.exists(f"{folder}/auth.json"):  # A profile with no login uses the default's.
        paths[f"{FOLDER}/auth.json"] = f"{root}/auth.json"


class Hermes(Acp):
    """Hermes, as `hermes acp`."""

    _kind = Kind(
        name="hermes",
        program=["hermes"],
        oldest_version="0.19.0",
        driver="acp.hermes.HermesDriver",
        format="acp",
        home=Home(
            folders={"HERMES_HOME": FOLDER},
            locate=_locate,
            linked=under(
                FOLDER,
                ".anthropic_oauth.json .env SOUL.md agent-hooks bin/* config.yaml hooks"
                " mcp-installs mcp-tokens/* node plugins scripts shell-hooks-allowlist.json"
                " skill-bundles skills/*/*",
            ),
            copied=[
                Copy(f"{FOLDER}/models_dev_cache.json"),
                Copy(f"{FOLDER}/cache/openrouter_model_metadata.json"),
            ],
            settings=[f"{FOLDER}/config.yaml"],
            login=LinkedLogin(f"{FOLDER}/auth.json", lock="auth.lock", expires_at=None),
            left_out=under(
                FOLDER,
                ".anthropic_oauth.json .env* .skills_prompt_snapshot.json *_cache.* auth.*"
                " cache config.yaml* logs mcp-tokens sessions/request_dump_* tmp",
            ),
            tied_to_path=[],
            filed_by_cwd=[],
            transcripts=None,
        ),
        variables=Variables(
            passed=["HERMES_*", "TERMINAL_*", *providers.KEYS],
            providers=providers.WITH_WIDER_KEYS,
            withheld=["HERMES_KANBAN_*", "HERMES_REAL_HOME"],
        ),
    )

    @staticmethod
    def _copies_for(model: str | None, instructions: str) -> list[Copy]:
        """`session/set_model` would drop the session's MCP servers."""

        def edit(operators: Json) -> Json:
            chosen, agent = operators.get("model"), operators.get("agent") or {}
            if model:
                chosen = (chosen if isinstance(chosen, dict) else {}) | {"default": model}
            text = instructions.replace("${", "$\u2060{")  # Hermes would insert a variable.
            hint = f"{agent.get('environment_hint') or ''}\n\n{text}"
            return operators | {"model": chosen or "", "agent": agent | {"environment_hint": hint}}

        return [Copy(f"{FOLDER}/config.yaml", edit)] if model or instructions else []
