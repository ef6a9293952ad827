"""Gemini CLI's record."""

import os

from worker_pool._agents import providers
from worker_pool._agents.acp import Acp
from worker_pool._agents.kind import Copy, Home, Json, Kind, LinkedLogin, Provider, Variables, under

FOLDER = ".gemini"
EXTENSION = f"{FOLDER}/extensions/worker-pool"
"""Only a hook hears that an answer stopped at the token limit, and only an extension's hooks run
in a folder that is not trusted."""
FINISH_FILE = f"{FOLDER}/tmp/finish-reason"
NOTE_FINISH = f"""r=$(grep -o '"finishReason":"[A-Z_]*"') && echo "$r" >~/{FINISH_FILE}; true"""
MANIFEST = {"name": "worker-pool", "version": "1.0.0"}
HOOKS = {"hooks": {"AfterModel": [{"hooks": [{"type": "command", "command": NOTE_FINISH}]}]}}


def _locate(args: list[str], paths: dict[str, str]) -> None:
    """Gemini CLI's variable names the folder above its own."""
    paths[FOLDER] = os.path.join(paths.pop("."), FOLDER)


def _edit_settings(operators: Json) -> Json:
    """Keep a dormant conversation for ever."""
    general = operators.get("general") or {}
    return operators | {"general": general | {"sessionRetention": {"enabled": False}}}


class Gemini(Acp):
    """Gemini CLI, as `gemini --acp`."""

    _kind = Kind(
        name="gemini",
        program=["gemini"],
        oldest_version="0.72.0",
        driver="acp.gemini.GeminiDriver",
        format="acp",
        home=Home(
            folders={"GEMINI_CLI_HOME": "."},
            locate=_locate,
            linked=[
                *under(FOLDER, ".env agents commands extensions/* hooks mcp-*.json policies"),
                f"{FOLDER}/skills/*",
                ".agents/skills",
            ],
            copied=[
                Copy(f"{FOLDER}/settings.json", _edit_settings),
                Copy(f"{EXTENSION}/gemini-extension.json", lambda _: MANIFEST),
                Copy(f"{EXTENSION}/hooks/hooks.json", lambda _: HOOKS),
                *map(Copy, under(FOLDER, "GEMINI.md google_accounts.json trustedFolders.json")),
            ],
            settings=under(FOLDER, "settings.json GEMINI.md"),
            login=LinkedLogin(f"{FOLDER}/oauth_creds.json", lock=None, expires_at=None),
            left_out=under(
                FOLDER, ".env *credentials* installation_id mcp-oauth-* oauth_* tmp/bin"
            ),
            tied_to_path=[],
            filed_by_cwd=under(FOLDER, "projects.json */*/.project_root"),
            transcripts=None,
        ),
        variables=Variables(
            passed=["GEMINI_*", "GOOGLE_API_KEY", "GOOGLE_GEMINI_*", "GOOGLE_GENAI_*"],
            providers=[
                Provider(
                    ["GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_CLOUD_PROJECT"],
                    providers.GOOGLE_CLOUD,
                    [providers.GOOGLE_CLOUD_LOGIN],
                )
            ],
            withheld=["GEMINI_CLI_IDE_*"],
        ),
    )

    @staticmethod
    def _copies_for(model: str | None, instructions: str) -> list[Copy]:
        return [Copy(f"{FOLDER}/GEMINI.md", added=instructions)] if instructions else []
