"""For each transcript format, a CLI that says which events and rows make up a turn.

A step is an `Event` for the worker or a `Row` for the transcript. `answer` is the number of the
turn's answer that a step finishes, so that the step alone would prove it to a reader.
"""

import itertools
from dataclasses import dataclass
from datetime import UTC, datetime


@dataclass
class Event:
    line: dict
    answer: int | None = None


@dataclass
class Row:
    line: dict
    answer: int | None = None
    begins: bool = False
    """Without this row, nothing in the transcript says whose turn follows."""


@dataclass
class Plan:
    key: str | None
    answers: list[str]
    calls: int = 0
    """The model makes this many tool calls, each after some narration, before it answers."""
    compacts: bool = False
    """The CLI compacts its context by itself before its last answer."""
    fails: bool = False


class ScriptedCli:
    starts_turns = True

    def __init__(self, path):
        self.path, self._ids = path, itertools.count(1)

    def new_id(self):
        return f"id{next(self._ids)}"

    def respond(self, request):
        """Return the events that answer a request at once."""
        return []


def now():
    return datetime.now(UTC).isoformat()


class Claude(ScriptedCli):
    name = "claude"

    def respond(self, request):
        if request["type"] != "control_request":
            return []
        return [{"type": "control_response", "response": {"request_id": request["request_id"]}}]

    def turn(self, plan):
        yield Event({"type": "system", "subtype": "init"})
        origin = {"promptSource": "sdk"} if plan.key else {"origin": {"kind": "task-notification"}}
        yield Row(self._user("Well?", uuid=plan.key or self.new_id(), **origin), begins=True)
        for _ in range(plan.calls):
            call = {"type": "tool_use", "id": self.new_id(), "name": "Bash", "input": {}}
            yield from self._message([{"type": "text", "text": "Yes"}, call], "tool_use")
            yield Row(result := self._user([{"type": "tool_result", "tool_use_id": call["id"]}]))
            yield Event(result)
        if plan.compacts:
            yield Row({"type": "system", "subtype": "compact_boundary"})
            yield Row(self._user("They said Yes.", isCompactSummary=True))
        for number, text in enumerate(plan.answers):
            if number:
                yield Row(self._user("Go on.", isMeta=True, hookFeedback={}))
            yield from self._message([{"type": "text", "text": text}], "end_turn", number)
        if plan.fails:
            message = {"model": "<synthetic>", "content": [{"type": "text", "text": "API Error"}]}
            error = {"type": "assistant", "uuid": self.new_id(), "message": message}
            yield Event(error)
            yield Row(error | {"isApiErrorMessage": True, "timestamp": now()})
        text = "API Error" if plan.fails else "".join(plan.answers[-1:])
        keys = {"user_message_uuids": [plan.key]} if plan.key else {}
        yield Event({"type": "result", "result": text, "is_error": plan.fails} | keys)

    def _user(self, content, **fields):
        row = {"type": "user", "uuid": self.new_id(), "timestamp": now()}
        return row | {"message": {"content": content}} | fields

    def _message(self, content, stop, answer=None):
        event = {"type": "assistant", "uuid": self.new_id()}
        message, delta = {"id": self.new_id(), "content": content}, {"stop_reason": stop}
        yield Event({"type": "stream_event", "event": {"type": "message_start"}})
        yield Event(event | {"message": message})
        yield Event({"type": "stream_event", "event": {"type": "message_delta", "delta": delta}})
        yield Row(event | {"timestamp": now(), "message": message | delta}, answer)


class Codex(ScriptedCli):
    name = "codex"

    def respond(self, request):
        results = {
            "initialize": {},
            "config/read": {"config": {}},
            "thread/start": {"thread": {"id": "thread", "path": str(self.path)}},
        }
        result = results.get(request["method"])
        return [] if result is None else [{"id": request["id"], "result": result}]

    def turn(self, plan):
        id = self._turn_id = self.new_id()
        yield Row(self._row({"type": "task_started"}), begins=True)
        yield self._event("turn/started", turn={"id": id})
        if plan.key:
            asked = {"type": "UserMessage", "client_id": plan.key, "content": "Well?"}
            yield Row(self._row({"type": "item_completed", "item": asked}), begins=True)
            item = {"type": "userMessage", "id": self.new_id(), "clientId": plan.key}
            yield self._event("item/completed", item=item)
        for _ in range(plan.calls):
            yield from self._message("Yes", "commentary")
            yield Row({"type": "response_item", "payload": {"type": "function_call"}})
            item = {"type": "commandExecution", "id": self.new_id(), "command": "true"}
            yield from (self._event(f"item/{what}", item=item) for what in ("started", "completed"))
        if plan.compacts:
            yield Row({"type": "compacted", "payload": {"message": "They said Yes."}})
        for number, text in enumerate(plan.answers):
            yield from self._message(text, "final_answer", number)
        error = {"error": {"message": "It broke."}} if plan.fails else {}
        yield Row(self._row({"type": "task_complete"} | error))
        status = "failed" if plan.fails else "completed"
        yield self._event("turn/completed", turn={"id": id, "status": status} | error)

    def _row(self, payload):
        payload |= {"turn_id": self._turn_id}
        return {"type": "event_msg", "timestamp": now(), "payload": payload}

    def _event(self, method, **params):
        return Event({"method": method, "params": {"threadId": "thread"} | params})

    def _message(self, text, phase, answer=None):
        item = {"id": self.new_id(), "phase": phase}
        saved = item | {"type": "AgentMessage", "content": [{"text": text}]}
        yield Row(self._row({"type": "item_completed", "item": saved}), answer)
        yield self._event("item/completed", item=item | {"type": "agentMessage", "text": text})


class Pi(ScriptedCli):
    name = "pi"

    def __init__(self, path):
        super().__init__(path)
        self._is_streaming = False

    def respond(self, request):
        state = {"isStreaming": self._is_streaming, "isCompacting": False, "messageCount": 0}
        return [{"type": "response", "id": request["id"], "success": True, "data": state}]

    def turn(self, plan):
        """An extension asks for each later answer, with or without a prompt of its own."""
        self._is_streaming = True
        yield Event({"type": "agent_start"})
        yield from self._message({"role": "user", "content": "Well?"}, begins=True)
        for _ in range(plan.calls):
            yield from self._said("Yes", "toolUse")
            call = {"toolCallId": self.new_id(), "toolName": "bash"}
            yield from (Event(call | {"type": f"tool_execution_{at}"}) for at in ("start", "end"))
        if plan.compacts:
            yield Row({"type": "compaction", "summary": "They said Yes."})
        for number, text in enumerate(plan.answers):
            if number and plan.calls:
                yield from self._message({"role": "user", "content": "Well?"})
            elif number:
                yield Row({"type": "custom_message"})
            yield from self._said(text, "stop", number)
        if plan.fails:
            yield from self._said("", "error")
        self._is_streaming = False
        yield Event({"type": "agent_end"})

    def _said(self, text, stop, answer=None):
        message = {"role": "assistant", "content": [{"type": "text", "text": text}]}
        return self._message(message | {"stopReason": stop}, answer)

    def _message(self, message, answer=None, *, begins=False):
        message |= {"timestamp": next(self._ids)}
        yield Event({"type": "message_end", "message": message})
        row = {"type": "message", "id": self.new_id(), "timestamp": now(), "message": message}
        yield Row(row, answer, begins)


class Acp(ScriptedCli):
    """The worker writes this transcript itself, from the events."""

    name, starts_turns = "acp", False

    def respond(self, request):
        self._request_id = request["id"]
        results = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "s"}}
        result = results.get(request["method"])
        return [] if result is None else [{"id": request["id"], "result": result}]

    def turn(self, plan):
        for _ in range(plan.calls):
            yield self._chunk("Yes", self.new_id())
            yield self._update(
                {"sessionUpdate": "tool_call"} | (call := {"toolCallId": self.new_id()})
            )
            yield self._update({"sessionUpdate": "tool_call_update", "status": "completed"} | call)
        last = None
        for number, text in enumerate([*plan.answers, *["A false start"] * plan.fails]):
            yield self._chunk(text[:1], id := self.new_id(), last)
            yield self._chunk(text[1:], id)
            last = number
        if plan.fails:
            yield Event({"id": self._request_id, "error": {"code": 1, "message": "It broke."}})
        else:
            yield Event({"id": self._request_id, "result": {"stopReason": "end_turn"}}, last)

    def _chunk(self, text, id, answer=None):
        content = {"content": {"type": "text", "text": text}, "messageId": id}
        return self._update({"sessionUpdate": "agent_message_chunk"} | content, answer)

    def _update(self, update, answer=None):
        params = {"sessionId": "s", "update": update}
        return Event({"method": "session/update", "params": params}, answer)


CLIS = [Claude, Codex, Pi, Acp]
