"""Calls a pool's control API, with the standard library alone so that a command starts quickly."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from worker_pool._cli.text import CommandError
from worker_pool._system.control_socket import connect

Json = dict[str, Any]

TIMEOUT_S = 5
STREAM_SILENCE_S = 60
"""A healthy pool writes a keep-alive comment to each stream every 15 seconds."""


class NotRunning(CommandError):
    """The pool's lock is free, so it is certain that no pool is running."""


class Unreachable(CommandError):
    """A pool may be running but gave no answer, so the request may or may not have been done."""


class ErrorResponse(CommandError):
    """The pool answered with an error body."""

    def __init__(self, body: Json) -> None:
        super().__init__(body.get("message") or body["error"])
        self.code: str = body["error"]


def session_path(id: str, *rest: str) -> str:
    if not id:
        raise CommandError("the session id is empty")
    try:
        return "/api/sessions/" + "/".join(quote(part, safe="") for part in (id, *rest))
    except UnicodeEncodeError:
        raise CommandError(f"the id {id!r} is not UTF-8") from None


@dataclass(frozen=True)
class PoolClient:
    """Calls the pool that has this state folder open. Each call makes its own connection."""

    state_dir: Path

    @property
    def label(self) -> str:
        return str(self.state_dir)

    @property
    def origin(self) -> Json:
        """The fields that name this pool in a command's JSON."""
        return {"state_dir": str(self.state_dir)}

    @property
    def gaps(self) -> list[str]:
        """Why the last call on all sessions may have missed some. Only a cluster can have gaps."""
        return []

    def get(self, path: str, timeout_s: float = TIMEOUT_S, **query: object) -> Json:
        """A field of the query that is None is left out."""
        given = {
            name: json.dumps(value) if isinstance(value, bool) else value
            for name, value in query.items()
            if value is not None
        }
        encoded = urlencode(given, errors="surrogateescape")
        with self._open(f"{path}?{encoded}", None, timeout_s) as response:
            return dict(json.load(response))

    def post(self, path: str, timeout_s: float, /, **fields: object) -> Json:
        with self._open(path, json.dumps(fields).encode(), timeout_s) as response:
            return dict(json.load(response))

    def sessions(self, timeout_s: float = TIMEOUT_S, **query: object) -> list[Json]:
        return list(self.get("/api/sessions", timeout_s, **query)["sessions"])

    def info(self, id: str, timeout_s: float = TIMEOUT_S) -> Json | None:
        """Describe the open session that has exactly this id, if there is one."""
        try:
            return self.get(session_path(id), timeout_s)
        except ErrorResponse as error:
            if error.code == "session_not_active":
                return None
            raise

    def stream(self, path: str) -> Iterator[tuple[str, Json]]:
        with self._open(path, None, STREAM_SILENCE_S) as response:
            name = ""
            for line in response:
                field, _, value = line.decode().partition(": ")
                if field == "event":
                    name = value.strip()
                elif field == "data":
                    yield name, json.loads(value)

    @contextmanager
    def _open(self, path: str, body: bytes | None, timeout_s: float) -> Iterator[HTTPResponse]:
        with closing(HTTPConnection("localhost")) as connection:
            try:
                connection.sock = connect(self.state_dir, timeout_s)
            except OSError as error:
                raise self._connect_error(error) from None
            try:
                connection.request("GET" if body is None else "POST", path, body)
                response = connection.getresponse()
                if response.status >= 400:
                    raise ErrorResponse(json.load(response))
                yield response
            except TimeoutError:
                raise self._unreachable(f"did not answer within {timeout_s:g} s") from None
            except (OSError, HTTPException, ValueError) as error:
                raise self._unreachable(f"broke off its answer ({error})") from None

    def _connect_error(self, cause: OSError) -> CommandError:
        try:
            with open(self.state_dir / "pool.lock", "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            hint = "it is starting, closing or hung, or its host does not call control.serve"
            return self._unreachable(f"is up, but its socket fails ({cause.strerror}): {hint}")
        except (FileNotFoundError, NotADirectoryError):
            return NotRunning(f"no pool is running in {self.state_dir}, and none ever has")
        except OSError as error:
            return self._unreachable(f"can't be read ({error.strerror}): run this as its user")
        return NotRunning(f"no pool is running in {self.state_dir}")

    def _unreachable(self, problem: str) -> Unreachable:
        return Unreachable(f"the pool in {self.state_dir} {problem}")
