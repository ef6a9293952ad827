"""The client's side of JSON-RPC 2.0, which queues its messages and writes nothing itself."""

from bridge.tail import Row

AUTH_REQUIRED = -32000
RESOURCE_NOT_FOUND = -32002
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
REQUEST_CANCELLED = -32800
ERROR_CHARS = 2000


class RpcClient:
    def __init__(self, outgoing: list[Row]) -> None:
        self._outgoing = outgoing
        self.last_id = 0

    def call(self, method: str, **params: object) -> int:
        """Queue a request, and return the id that its response will have."""
        self.last_id += 1
        self._send(id=self.last_id, method=method, params=params)
        return self.last_id

    def notify(self, method: str, **params: object) -> None:
        self._send(method=method, params=params)

    def respond(self, id: object, result: Row) -> None:
        self._send(id=id, result=result)

    def refuse(self, id: object, code: int, message: str) -> None:
        self._send(id=id, error={"code": code, "message": message})

    def _send(self, **fields: object) -> None:
        self._outgoing.append({"jsonrpc": "2.0", **fields})


def is_response(message: Row, id: object) -> bool:
    return id is not None and "method" not in message and message.get("id") == id


def error_text(error: object) -> str:
    """Join an error's message and its data, where most agents put the real cause."""
    if not isinstance(error, dict):
        return str(error)[:ERROR_CHARS]
    data = error.get("data")
    if isinstance(data, dict):
        data = data.get("details") or data.get("detail") or data.get("message")
    parts = [str(part) for part in (error.get("message"), data) if part]
    return ": ".join(parts)[:ERROR_CHARS] or f"the agent answered with error {error.get('code')}"
