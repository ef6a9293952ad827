"""Writes an answer as an event stream, in each provider's format."""

import json
import re
import time
import uuid
from io import BufferedIOBase
from typing import Any

from tests.support.mock_model.script import Answer, Json, offered_tools

SHELL_TOOLS = ("bash", "terminal", "run_shell_command", "run_terminal_command")
SLOW_PIECES = 10
TORN_AFTER_S = 0.3
USAGE = {"input_tokens": 10, "output_tokens": 5}
ESCALATION = {"sandbox_permissions": "require_escalated", "justification": "It writes a file."}


def tool_call(body: Json, reply: Answer) -> tuple[str, Json]:
    """Return the name and the arguments of the call. A shell call fits this agent's shell tool."""
    if reply.tool:
        return reply.tool, json.loads(reply.arguments)
    tool = next(tool for name, tool in offered_tools(body).items() if name in SHELL_TOOLS)
    schema = tool.get("parameters") or tool["parametersJsonSchema"]
    fillers = {"string": "A check.", "boolean": False}
    needed = {key: fillers[schema["properties"][key]["type"]] for key in schema["required"]}
    if reply.background:
        needed |= {key: True for key in schema["properties"] if key.endswith("background")}
    return tool["name"], needed | {"command": reply.command}


def running_script(body: Json) -> str | None:
    """Return the id of a script that Codex has stopped waiting for in this turn, as at a steer."""
    metadata = body.get("client_metadata", {}).get("x-codex-turn-metadata", "{}")
    turn_id = json.loads(metadata).get("turn_id", "")
    for item in reversed(body["input"]):
        if item.get("role") == "assistant" or "<turn_aborted>" in str(item.get("content")):
            break
        if item.get("type", "").endswith("_call_output"):
            # A killed turn has no mark of its end, but these ids are in the order of their making.
            if "id" in item and item["id"].partition("_")[2] < turn_id:
                break
            found = re.search(r"Script running with cell ID (\w+)", str(item["output"]))
            return found and found[1]
    return None


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def chat_head(body: Json, kind: str) -> Json:
    return {"id": new_id("chatcmpl"), "object": kind, "created": 1, "model": body["model"]}


def chat_usage(reply: Answer) -> Json:
    read, written = USAGE["input_tokens"] + reply.cached_tokens, USAGE["output_tokens"]
    counts = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return counts | {"prompt_tokens_details": {"cached_tokens": reply.cached_tokens}}


def gemini_chunk(part: Json, reply: Answer, *, last: bool = False) -> Json:
    candidate: Json = {"index": 0, "content": {"role": "model", "parts": [part]}}
    if not last:
        return {"candidates": [candidate]}
    read, written = USAGE["input_tokens"] + reply.cached_tokens, USAGE["output_tokens"]
    usage = {"promptTokenCount": read, "candidatesTokenCount": written}
    usage |= {"totalTokenCount": read + written, "cachedContentTokenCount": reply.cached_tokens}
    candidate["finishReason"] = "MAX_TOKENS" if reply.cut_off else "STOP"
    return {"candidates": [candidate], "usageMetadata": usage}


class EventStream:
    """The body of one streamed response."""

    def __init__(self, wfile: BufferedIOBase) -> None:
        self.wfile = wfile

    def event(self, kind: str, **fields: Any) -> None:
        data = json.dumps({"type": kind, **fields})
        self.wfile.write(f"event: {kind}\ndata: {data}\n\n".encode())

    @staticmethod
    def pieces(text: str, seconds: float) -> Any:
        count = SLOW_PIECES if seconds else 1
        for index in range(count):
            time.sleep(seconds / count)
            if piece := text[len(text) * index // count : len(text) * (index + 1) // count]:
                yield piece

    def stream_messages(self, body: Json, reply: Answer) -> None:
        usage = USAGE | {"cache_read_input_tokens": reply.cached_tokens}
        head = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
        self.event("message_start", message={**head, "model": body["model"], "usage": usage})
        blocks = [(k, t) for k, t in (("thinking", reply.thinking), ("text", reply.text)) if t]
        for index, (kind, text) in enumerate(blocks):
            self.event("content_block_start", index=index, content_block={"type": kind, kind: ""})
            for piece in self.pieces(text, reply.seconds):
                delta = {"type": f"{kind}_delta", kind: piece}
                self.event("content_block_delta", index=index, delta=delta)
            if kind == "thinking":
                delta = {"type": "signature_delta", "signature": "c2ln"}
                self.event("content_block_delta", index=index, delta=delta)
            self.event("content_block_stop", index=index)
        if reply.torn:
            time.sleep(TORN_AFTER_S)
            return
        if calls_tool := reply.command or reply.tool:
            name = reply.tool or "Bash"
            call = {"type": "tool_use", "id": new_id("toolu"), "name": name, "input": {}}
            shell = {"command": reply.command, "run_in_background": reply.background}
            arguments = reply.arguments or json.dumps(shell)
            delta = {"type": "input_json_delta", "partial_json": arguments}
            self.event("content_block_start", index=len(blocks), content_block=call)
            self.event("content_block_delta", index=len(blocks), delta=delta)
            self.event("content_block_stop", index=len(blocks))
        stop = "tool_use" if calls_tool else "max_tokens" if reply.cut_off else "end_turn"
        self.event("message_delta", delta={"stop_reason": stop}, usage=usage)
        self.event("message_stop")

    def stream_response(self, body: Json, reply: Answer) -> None:
        response: Json = {"id": new_id("resp"), "output": []}
        self.event("response.created", response=response)
        if cell := running_script(body):
            reply = Answer(tool="wait", arguments=json.dumps({"cell_id": cell}))
        if reply.thinking:
            thought: Json = {"type": "reasoning", "id": new_id("rs"), "summary": []}
            self.event("response.output_item.added", output_index=0, item=thought)
            summary = [{"type": "summary_text", "text": reply.thinking}]
            self.finish_item(response, {**thought, "summary": summary})
        calls_tool = reply.command or reply.tool
        for text in filter(None, (reply.earlier_text, reply.text)):
            phase = reply.phase or ("commentary" if calls_tool else "final_answer")
            item = {"type": "message", "id": new_id("msg"), "role": "assistant", "phase": phase}
            index = len(response["output"])
            at = {"item_id": item["id"], "output_index": index, "content_index": 0}
            empty = {**item, "content": []}
            self.event("response.output_item.added", output_index=index, item=empty)
            part = {"type": "output_text", "text": "", "annotations": []}
            self.event("response.content_part.added", part=part, **at)
            for piece in self.pieces(text, reply.seconds):
                self.event("response.output_text.delta", delta=piece, **at)
            self.finish_item(response, {**item, "content": [{**part, "text": text}]})
        if reply.torn:
            time.sleep(TORN_AFTER_S)
            return
        tools = offered_tools(body)
        shell, key = ("bash", "command") if "bash" in tools else ("exec_command", "cmd")
        command = {key: reply.command} | (ESCALATION if reply.risky else {})
        if reply.command and shell not in tools:
            # Codex gives the models that it knows one tool, whose script calls the others.
            script = f"text(await tools.{shell}({json.dumps(command)}))"
            call = {"type": "custom_tool_call", "id": new_id("ctc"), "call_id": new_id("call")}
            self.finish_item(response, call | {"name": "exec", "input": script})
        elif calls_tool:
            namespace, _, name = (reply.tool or shell).rpartition(".")
            call = {"type": "function_call", "id": new_id("fc"), "call_id": new_id("call")}
            call |= {"name": name, "arguments": ""}
            call |= {"namespace": namespace} if namespace else {}
            arguments, index = reply.arguments or json.dumps(command), len(response["output"])
            self.event("response.output_item.added", output_index=index, item=call)
            delta = {"output_index": index, "delta": arguments}
            self.event("response.function_call_arguments.delta", **delta)
            self.finish_item(response, {**call, "arguments": arguments})
        self.finish_response(response, reply)

    def data(self, chunk: Json) -> None:
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def stream_chat(self, body: Json, reply: Answer) -> None:
        head = chat_head(body, "chat.completion.chunk")

        def send(delta: Json, finish: str | None = None) -> None:
            self.data(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

        send({"role": "assistant", "content": ""})
        if reply.thinking:
            send({"reasoning_content": reply.thinking})
        for piece in self.pieces(reply.text, reply.seconds):
            send({"content": piece})
        if reply.torn:
            time.sleep(TORN_AFTER_S)
            return
        if calls_tool := reply.command or reply.tool:
            name, arguments = tool_call(body, reply)
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": new_id("call"), "type": "function", "function": function}
            send({"tool_calls": [call]})
        send({}, "tool_calls" if calls_tool else "length" if reply.cut_off else "stop")
        self.data(head | {"choices": [], "usage": chat_usage(reply)})
        self.wfile.write(b"data: [DONE]\n\n")

    def stream_gemini(self, body: Json, reply: Answer) -> None:
        if reply.thinking:
            self.data(gemini_chunk({"text": reply.thinking, "thought": True}, reply))
        for piece in self.pieces(reply.text, reply.seconds):
            self.data(gemini_chunk({"text": piece}, reply))
        if reply.torn:
            time.sleep(TORN_AFTER_S)
            return
        part: Json = {"text": ""}
        if reply.command or reply.tool:
            name, arguments = tool_call(body, reply)
            part = {"functionCall": {"name": name, "args": arguments}}
        self.data(gemini_chunk(part, reply, last=True))

    def finish_response(self, response: Json, reply: Answer) -> None:
        read = USAGE["input_tokens"] + reply.cached_tokens  # This API counts cached ones in.
        usage: Json = USAGE | {"input_tokens": read, "total_tokens": read + USAGE["output_tokens"]}
        usage["input_tokens_details"] = {"cached_tokens": reply.cached_tokens}
        status = "incomplete" if reply.cut_off else "completed"
        if reply.cut_off:
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        self.event(f"response.{status}", response=response | {"status": status, "usage": usage})

    def finish_item(self, response: Json, item: Json) -> None:
        self.event("response.output_item.done", output_index=len(response["output"]), item=item)
        response["output"].append(item)
