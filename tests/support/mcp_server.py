"""A small MCP server on stdio, run as `python mcp_server.py FOLDER`.

Its tool `write` creates a file in the folder, and its tool `ask` puts a form to the user. It adds
a line to the folder's file `starts` at each start, and each file `broken-*` makes one start fail.
"""

import json
import sys
from pathlib import Path

FORM = {
    "type": "object",
    "properties": {
        "size": {"type": "string", "enum": ["small", "large"]},
        "count": {"type": "integer"},
    },
    "required": ["size"],
}
TOOLS = [
    {"name": "write", "inputSchema": {"type": "object", "properties": {"name": {}}}},
    {"name": "ask", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
]


def codex_arguments(folder, **settings):
    """Return the arguments that give Codex this server, under the name `bot`."""
    settings |= {"command": sys.executable, "args": ["-I", "-S", __file__, str(folder)]}
    pairs = (f"mcp_servers.bot.{key}={json.dumps(value)}" for key, value in settings.items())
    return [word for pair in pairs for word in ("-c", pair)]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def result_of(request, folder):
    match request["method"], request.get("params"):
        case "initialize", {"protocolVersion": version}:
            server = {"name": "bot", "version": "1"}
            return {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server}
        case "tools/list", _:
            return {"tools": TOOLS}
        case "tools/call", {"name": "write", "arguments": {"name": name}}:
            (folder / name).touch()
            return {"content": [{"type": "text", "text": "written"}]}
        case "tools/call", {"name": "ask"}:
            form = {"message": "Your order?", "requestedSchema": FORM}
            send(id="form", method="elicitation/create", params=form)
            (folder / "form.json").write_text(json.dumps(json.loads(input())["result"]))
            return {"content": [{"type": "text", "text": "noted"}]}
    return {}


def serve(folder):
    with (folder / "starts").open("a") as starts:
        print("started", file=starts)
    if broken := next(folder.glob("broken-*"), None):
        broken.unlink()
        sys.exit("the server is broken")
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            send(id=request["id"], result=result_of(request, folder))


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
