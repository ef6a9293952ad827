"""The worker's MCP server, as the official client sees it through the relay."""

import json
import socket
import sys
from pathlib import Path

from tests.support.tool_bot import TOOLS
from worker_pool import Acp

AGENT = Path(__file__).parents[1] / "support" / "mcp_client_agent.py"


async def test_the_official_client_lists_and_calls_and_no_outsider_is_served(make_pool, caplog):
    async with make_pool(Acp(command=[sys.executable, AGENT]), tools=TOOLS) as pool:
        chat = pool.session("chat")
        await chat.ask("ignore the servers")
        assert "has not asked for the host's tools" in caplog.text
        seen = json.loads((await chat.ask("use the servers")).text)
        with socket.socket(socket.AF_UNIX) as outsider:
            outsider.settimeout(30)
            outsider.connect(seen.pop("socket"))
            assert outsider.recv(1) == b""
    assert seen == {
        "tools": ["add", "whoami", "picture", "refuse", "held", "refund"],
        "sums": [f'{{"sum":{number + 1}}}' for number in range(20)],
        "picture": "image/png",
        "refuse": [True, "No such ticket."],
    }
