"""An ACP agent that uses its MCP server with the official client, and says what it saw."""

import asyncio
import json
import sys

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def use(server):
    parameters = StdioServerParameters(command=server["command"], args=server["args"])
    async with stdio_client(parameters) as streams, ClientSession(*streams) as client:

        async def call(name, **arguments):
            return (await client.call_tool(name, arguments)).model_dump(by_alias=True)

        await client.initialize()
        listed = await client.list_tools()
        sums = await asyncio.gather(*(call("add", a=number) for number in range(20)))
        refusal = await call("refuse")
        return {
            "socket": server["args"][-1],
            "tools": [tool.name for tool in listed.tools],
            "sums": [one["content"][0]["text"] for one in sums],
            "picture": (await call("picture"))["content"][0]["mimeType"],
            "refuse": [refusal["isError"], refusal["content"][0]["text"]],
        }


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for request in map(json.loads, sys.stdin):
    match request["method"]:
        case "initialize":
            send(id=request["id"], result={"protocolVersion": 1})
        case "session/new":
            (server,) = request["params"]["mcpServers"]
            send(id=request["id"], result={"sessionId": "s"})
        case "session/prompt":
            is_used = "use" in request["params"]["prompt"][0]["text"]
            content = {"type": "text", "text": json.dumps(is_used and asyncio.run(use(server)))}
            update = {"sessionUpdate": "agent_message_chunk", "content": content}
            send(method="session/update", params={"sessionId": "s", "update": update})
            send(id=request["id"], result={"stopReason": "end_turn"})
