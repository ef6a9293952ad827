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

from worker_pool._cli.text import Failure
from worker_pool.control._address import connect

Json = dict[str, Any]

PATIENCE_S = 5
STREAM_SILENCE_S = 60
"""A pool that is well writes to a stream four times as often."""


class Offline(Failure):
    """The pool's lock is free, so it is certain that no pool is running."""


class NoAnswer(Failure):
    """A pool may be running, and what it has done of the request is unknown."""


class Refused(Failure):
    def __init__(self, body: Json) -> None:
        super().__init__(body.get("message") or body["error"])
        self.code: str = body["error"]


def session_path(id: str, *rest: str) -> str:
    if not id:
        raise Failure("the session id is empty")
    try:
        return "/api/sessions/" + "/".join(quote(part, safe="") for part in (id, *rest))
    except UnicodeEncodeError:
        raise Failure(f"the id {id!r} is not UTF-8") from None


@dataclass(frozen=True)
class Supervisor:
    """The process that has a state folder open, if there is one."""

    state_dir: Path

    def get(self, path: str, timeout_s: float = PATIENCE_S, **query: object) -> Json:
        with self._open(f"{path}?{urlencode(query).lower()}", None, timeout_s) as response:
            return dict(json.load(response))

    def post(self, path: str, timeout_s: float, **fields: object) -> Json:
        with self._open(path, json.dumps(fields).encode(), timeout_s) as response:
            return dict(json.load(response))

    def sessions(self, timeout_s: float = PATIENCE_S, **query: object) -> list[Json]:
        return list(self.get("/api/sessions", timeout_s, **query)["sessions"])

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
                raise self._unreachable(error) from None
            try:
                connection.request("GET" if body is None else "POST", path, body)
                response = connection.getresponse()
                if response.status >= 400:
                    raise Refused(json.load(response))
                yield response
            except TimeoutError:
                raise self._no_answer(f"did not answer within {timeout_s:g} s") from None
            except (OSError, HTTPException, ValueError) as error:
                raise self._no_answer(f"broke off its answer ({error})") from None

    def _unreachable(self, cause: OSError) -> Failure:
        try:
            with open(self.state_dir / "pool.lock", "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            hint = "it is starting, closing or hung, or its host does not call control.serve"
            return self._no_answer(f"is up, but its socket fails ({cause.strerror}): {hint}")
        except (FileNotFoundError, NotADirectoryError):
            return Offline(f"no pool is running in {self.state_dir}, and none ever has")
        except OSError as error:
            return self._no_answer(f"can't be read ({error.strerror}): run this as its user")
        return Offline(f"no pool is running in {self.state_dir}")

    def _no_answer(self, problem: str) -> NoAnswer:
        return NoAnswer(f"the pool in {self.state_dir} {problem}")
