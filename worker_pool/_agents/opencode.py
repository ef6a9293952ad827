"""OpenCode's record."""

from worker_pool._agents import claude, providers
from worker_pool._agents.acp import Acp
from worker_pool._agents.kind import INSTRUCTIONS, Copy, Home, Kind, LinkedLogin, Variables, under

CONFIG, DATA = ".config/opencode", ".local/share/opencode"


class OpenCode(Acp):
    """OpenCode, as `opencode acp`."""

    _kind = Kind(
        name="opencode",
        program=["opencode"],
        oldest_version="1.19.5",
        driver="acp.opencode.OpenCodeDriver",
        format="acp",
        home=Home(
            folders={},
            locate=None,
            linked=[
                f"{CONFIG}/*",  # OpenCode must be able to write the folder's `.gitignore`.
                f"{DATA}/mcp-auth.json",
                *under(".cache/opencode", "bin/* node_modules packages/*"),
                *under(claude.FOLDER, "CLAUDE.md skills"),
                ".agents/skills",
            ],
            copied=[],
            settings=[f"{CONFIG}/*.json", f"{CONFIG}/*.jsonc"],
            login=LinkedLogin(f"{DATA}/auth.json", lock=None, expires_at=None),
            left_out=[*under(DATA, "auth.json* log mcp-auth.json*"), f"{CONFIG}/node_modules"],
            tied_to_path=[],
            filed_by_cwd=[],
            transcripts=None,
        ),
        variables=Variables(
            passed=["OPENCODE_*", *providers.KEYS],
            providers=providers.WITH_WIDER_KEYS,
            # With one password for all, an agent could drive another's OpenCode through its port.
            withheld=["OPENCODE_DB", "OPENCODE_SERVER_PASSWORD"],
        ),
    )

    @staticmethod
    def _copies_for(model: str | None, instructions: str) -> list[Copy]:
        return [Copy(INSTRUCTIONS, added=instructions)] if instructions else []
