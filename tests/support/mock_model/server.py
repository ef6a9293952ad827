"""The mock model's HTTP server.

It speaks Anthropic's Messages API (Claude Code), OpenAI's Responses API (Codex, pi), OpenAI's chat
completions (Hermes, OpenCode, Grok, Qwen Code) and Gemini's generateContent (Gemini CLI).
"""

import json
import threading
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.mock_model.homes import configure_home
from tests.support.mock_model.script import (
    GROK_COMPACTION,
    HERMES_REVIEW,
    Answer,
    Json,
    Request,
    answer,
    read_request,
    split_joined,
)
from tests.support.mock_model.streams import EventStream, chat_head, chat_usage, gemini_chunk

ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}


def from_gemini(contents: list[Json]) -> list[Json]:
    roles = {"model": "assistant"}
    return [{"role": roles.get(c["role"], c["role"]), "content": c["parts"]} for c in contents]


class Handler(BaseHTTPRequestHandler):
    server: "MockModel"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        self.server.side_requests.append(f"GET {self.path}")
        self.send_json(404, {})

    def do_POST(self) -> None:
        body = json.loads(raw := self.rfile.read(int(self.headers["content-length"])))
        if "count_tokens" in self.path or "countTokens" in self.path:
            self.send_json(200, {"input_tokens": 10, "totalTokens": 10})
            return
        events = EventStream(self.wfile)
        if "contents" in body:
            stream, items = events.stream_gemini, from_gemini(body["contents"])
        elif "chat/completions" in self.path:
            stream, items = events.stream_chat, body["messages"]
        elif "messages" in body:
            stream, items = events.stream_messages, body["messages"]
        elif "input" in body:
            stream, items = events.stream_response, body["input"]
        else:  # Hermes asks a local server whether it is Ollama.
            self.server.side_requests.append(f"POST {self.path}")
            self.send_json(404, {})
            return
        key = self.headers.get("x-api-key") or self.headers.get("x-goog-api-key")
        key = key or self.headers.get("authorization", "")
        request = read_request(items, key.removeprefix("Bearer "), body)
        in_path = self.path.rpartition("/")[2].partition(":")[0]  # Gemini's API has it there.
        request = replace(request, model=body.get("model", in_path))
        # A CLI asks for a title or a summary with no tools, except Grok, which forces one tool.
        is_side_request = not request.tools or isinstance(body.get("tool_choice"), dict)
        last_prompt = "".join(request.prompts[-1:])
        is_grok_summary = last_prompt.startswith(GROK_COMPACTION)
        is_side_request |= is_grok_summary or HERMES_REVIEW in last_prompt
        if stream == events.stream_chat and not is_side_request:
            request = self.server.with_prompts_apart(request)
        if is_side_request:
            self.server.side_requests.append(request.body[:160])
        side_reply = Answer("untitled" * (100 if is_grok_summary else 1))  # Grok needs length.
        reply = self.server.refusal(raw)
        reply = reply or (side_reply if is_side_request else self.server.respond(request))
        if reply.status != 200:
            error: Json = {
                "type": ERROR_TYPES.get(reply.status, "api_error"),
                "message": reply.error,
            }
            error |= {"code": reply.status} if "contents" in body else {}
            self.send_json(reply.status, {"type": "error", "error": error}, reply.retry_after)
            return
        if ":generateContent" in self.path:
            self.send_json(200, gemini_chunk({"text": reply.text}, reply, last=True))
            return
        if stream == events.stream_chat and not body.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", "content": reply.text}}
            whole = {"choices": [choice | {"finish_reason": "stop"}], "usage": chat_usage(reply)}
            self.send_json(200, chat_head(body, "chat.completion") | whole)
            return
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        if reply.torn:
            self.send_header("content-length", "100000")  # So that the early end is an error.
        self.end_headers()
        with suppress(ConnectionError):  # The CLI was interrupted or killed.
            stream(body, reply)

    def send_json(self, status: int, body: Json, retry_after: str = "") -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        if retry_after:
            self.send_header("retry-after", retry_after)
        elif "chat/completions" in self.path:
            self.send_header("retry-after-ms", "10")  # Some agents would retry for over a minute.
        self.end_headers()
        self.wfile.write(data)


class MockModel(ThreadingHTTPServer):
    """Serves from a thread as soon as it is made; ``requests`` holds what the model was sent."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[Request] = []
        self.side_requests: list[str] = []
        self.refusal = lambda body: None
        """Given a request's bytes, this may return the error with which a provider refuses it."""
        self._seen_prompts: set[str] = set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def with_prompts_apart(self, request: Request) -> Request:
        prompts = split_joined(request.prompts, self._seen_prompts)
        self._seen_prompts = self._seen_prompts | set(prompts[-1:])
        return replace(request, prompts=prompts)

    def respond(self, request: Request) -> Answer:
        self.requests.append(request)
        # A compaction between two attempts changes the earlier prompts.
        alike = [r for r in self.requests if r.prompts[-1:] == request.prompts[-1:]]
        return answer(request, attempt=len(alike))

    def configure(self, home: Path) -> dict[str, str]:
        """Point every CLI at this server from a scratch HOME; return their environment."""
        return configure_home(home, self.url)
