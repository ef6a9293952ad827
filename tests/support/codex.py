"""Sets up the parts of a Codex installation that several tests need."""

import json

TRUST_HOOKS = "--dangerously-bypass-hook-trust"


def write_hooks(home, **commands):
    """Give each named event a shell command. Codex runs them only with `TRUST_HOOKS`."""
    hooks = {
        event: [{"hooks": [{"type": "command", "command": command}]}]
        for event, command in commands.items()
    }
    (home / ".codex/hooks.json").write_text(json.dumps({"hooks": hooks}))
