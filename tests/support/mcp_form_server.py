"""An MCP server on standard input and output.

Its tool `pick` asks the user to fill in a form. Its tool `judge` denies any request for approval.
"""

import json
import sys

COLOUR = {"type": "string", "enum": ["red", "blue"]}
FORM = {"type": "object", "properties": {"colour": COLOUR}, "required": ["colour"]}
TOOLS = ("pick", "judge")
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "bot", "version": "1"},
    },
    "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]},
}


def send(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


for message in map(json.loads, sys.stdin):
    match message:
        case {"method": "tools/call", "id": call, "params": {"name": "judge"}}:
            verdict = json.dumps({"behavior": "deny", "message": "the judge says no"})
            send(id=call, result={"content": [{"type": "text", "text": verdict}]})
        case {"method": "tools/call", "id": call}:
            params = {"message": "Which colour?", "requestedSchema": FORM}
            send(id=f"form {call}", method="elicitation/create", params=params)
        case {"method": method, "id": id} if method in RESULTS:
            send(id=id, result=RESULTS[method])
        case {"method": _, "id": id}:
            send(id=id, error={"code": -32601, "message": "There is no such method."})
        case {"result": result}:
            text = f"picked {result.get('content', {}).get('colour', 'nothing')}"
            send(id=call, result={"content": [{"type": "text", "text": text}]})
