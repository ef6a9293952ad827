"""How `worker-pool send`, `edit` and `recall` reach their own session, and nothing else.

Each live session has a gateway: a private folder with one named pipe, `calls`. Named pipes work
where a sandbox forbids sockets, and on a read-only mount. The host makes every pipe:

1. The command writes a random call id to `calls`, as one line.
2. The host makes `ID.out` and then `ID.in`, and holds both open. The command opens them.
3. The command writes the session's code, a header with the `GatewayRequest`, and each file's bytes.
4. The host writes one JSON object, and closes the pipes. An error has `error` and `message`.

Since each call has its own pipes, a command that is killed in mid-call disturbs no other. A command
whose host goes away repeats the call under the same id, so the next host can tell if it was made.
"""

import json
import re
import struct
from dataclasses import dataclass, field

FOLDER_VARIABLE = "WORKER_POOL_GATEWAY"
CODE_VARIABLE = "WORKER_POOL_GATEWAY_CODE"
"""The name avoids KEY, SECRET and TOKEN, because some CLIs hide such variables from their tools."""

CLOSING = "closing"
"""The `error` of a host that is closing, and leaves the call to the next."""
FOLDER_PREFIX = "worker-pool-"
CALLS = "calls"
CALL_ID = re.compile(r"[0-9a-f]{32}")
HEADER = struct.Struct("!32sI")
"""The session's code, and the length of the request that follows."""
MAX_REQUEST_BYTES = 64_000_000


@dataclass(frozen=True, kw_only=True)
class GatewayRequest:
    action: str
    state_dir: str
    session_id: str
    text: str = ""
    handle: str = ""
    final: bool = False
    files: list[tuple[str, int]] = field(default_factory=list)
    """The name and size of each file whose bytes follow."""

    def encode(self, code: str) -> bytes:
        body = json.dumps(vars(self), ensure_ascii=False).encode(errors="surrogatepass")
        return HEADER.pack(code.encode(errors="replace"), len(body)) + body

    @classmethod
    def decode(cls, body: bytes) -> "GatewayRequest":
        """Raise `ValueError` or `TypeError` if the body is no request."""
        request = cls(**json.loads(body))
        words = [request.action, request.state_dir, request.session_id, request.text]
        if not all(isinstance(word, str) for word in [*words, request.handle]) or not all(
            isinstance(name, str) and isinstance(size, int) and size >= 0
            for name, size in request.files
        ):
            raise TypeError("a field has the wrong type")
        return request
