"""Grok's record."""

from worker_pool._agents import claude
from worker_pool._agents.acp import Acp
from worker_pool._agents.kind import (
    INSTRUCTIONS,
    Copy,
    Home,
    Json,
    Kind,
    RenamedLogin,
    Transcripts,
    Variables,
    under,
)

FOLDER = ".grok"
UPDATES, MESSAGES, SUMMARY = "updates.jsonl", "chat_history.jsonl", "summary.json"
"""These are the files in a conversation's folder."""
PROFILE_HEAD = "---\nname: worker-pool\ndescription: The instructions of this session.\n---\n"


def _edit_config(operators: Json) -> Json:
    """Keep a dormant conversation for ever."""
    if storage := operators.get("storage"):
        return operators | {"storage": storage | {"cleanup_ttl_days": 0}}
    return operators


class Grok(Acp):
    """Grok, as `grok agent --no-leader stdio`."""

    _kind = Kind(
        name="grok",
        program=["grok"],
        oldest_version="1.0.41",
        driver="acp.grok.GrokDriver",
        format="acp",
        home=Home(
            folders={"GROK_HOME": FOLDER},
            locate=None,
            linked=[
                *under(FOLDER, "AGENTS.md agents bin commands disabled-hooks hooks hooks-paths"),
                *under(FOLDER, "installed-plugins/* lsp.json mcp_credentials.json personas"),
                *under(FOLDER, "plugins requirements.toml rules sandbox.toml skills/* workflows"),
                *(*claude.SKILLS, *claude.PLUGINS),
                *under(claude.FOLDER, "hooks plugins/*.json settings.json"),
                *under(".cursor", "hooks.json mcp.json rules skills"),
                ".agents/skills",
            ],
            copied=[
                Copy(f"{FOLDER}/config.toml", _edit_config),
                *map(Copy, under(FOLDER, "managed_config.toml trusted_folders.toml")),
            ],
            settings=[
                *under(FOLDER, "config.toml managed_config.toml hooks/*.json lsp.json"),
                *(f"{claude.FOLDER}/settings.json", ".cursor/*.json"),
            ],
            login=RenamedLogin(f"{FOLDER}/auth.json", "GROK_AUTH_PATH", names_folder=False),
            left_out=under(
                FOLDER,
                "auth.json* mcp_credentials.json* .metadata_version README.md agent_id bundled"
                " debug docs logs",
            ),
            tied_to_path=[],
            filed_by_cwd=[f"{FOLDER}/sessions"],
            transcripts=Transcripts(
                FOLDER,
                f"sessions/*/{{}}/{MESSAGES}",
                indexes=[f"{FOLDER}/sessions/session_search.sqlite*"],
            ),
        ),
        variables=Variables(
            passed=["GROK_*", "XAI_API_KEY"], providers=[], withheld=["GROK_LEADER_SOCKET"]
        ),
    )

    @staticmethod
    def _copies_for(model: str | None, instructions: str) -> list[Copy]:
        """Only an agent profile survives every resume and can be changed at one."""
        return [Copy(INSTRUCTIONS, added=PROFILE_HEAD + instructions)] if instructions else []
