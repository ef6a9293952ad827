"""The example of a support bot runs unchanged on each of the main CLIs."""

import io
import runpy
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.contract import mocked_agent

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_bot.py"


@pytest.mark.parametrize("name", ["claude", "codex", "pi"])
async def test_the_support_bot(name, tmp_path, state_dir, cwd, monkeypatch, capsys):
    prefix = "mcp__host." if name == "codex" else "mcp__host__"
    lines = [
        r"Ann: lunch? {{say:{\"needs_answer\": false} }}",
        f'Ann: one {{{{call:{prefix}refund {{"id": 1}} }}}}',
        f'Dana: two {{{{call:{prefix}refund {{"id": 1}} }}}}',
        f'Ann: three {{{{call:{prefix}order {{"id": 1}} }}}}',
    ]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
    bot = runpy.run_path(str(EXAMPLE))
    with closing(bot["db"]) as db, mocked_agent(name, tmp_path) as (agent, model):
        await bot["main"](agent)
        assert db.execute("SELECT refunded_by FROM orders").fetchall() == [("Dana",)]
    posted = capsys.readouterr().out.split("bot: ")[1:]
    assert [text.split()[-1] for text in posted] == ["one", "two", "three"]
    for result in ("Ask a lead.", "Refunded.", "A red kettle"):
        assert result in model.requests[-1].body
