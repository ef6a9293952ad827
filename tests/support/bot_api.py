"""Serves the part of Telegram's Bot API that the example bot uses, on loopback."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web

MAX_UTF16_UNITS = 4096


@asynccontextmanager
async def bot_api():
    api, app = BotApi(), web.Application()
    app.router.add_post("/bot{token}/{method}", api.serve)
    app.router.add_get("/file/bot{token}/{id}", api.download)
    runner = api.runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        api.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield api
    finally:
        await runner.cleanup()


class BotApi:
    def __init__(self):
        self.unconfirmed, self.calls, self.files = [], [], {}
        self.handed_out = []
        self.posted = []
        """The bot's messages as the chats show them now, after its edits and deletions."""
        self.floods = self.conflicts = 0
        """How many of the next messages meet flood control, and of the next polls a 409."""
        self.faults = {}
        """By method, what its next calls meet: an HTTP status, or "hang up" once it has acted."""
        self.on_confirm = None
        """This is called with the updates that the bot has just told the server to forget."""
        self._ids, self._news = itertools.count(1), asyncio.Event()

    @asynccontextmanager
    async def outage(self):
        """Close every connection, and refuse new ones during the block."""
        (site,), (address,) = self.runner.sites, self.runner.addresses
        await site.stop()
        for connection in self.runner.server.connections:
            connection.force_close()
        yield
        await web.TCPSite(self.runner, *address).start()

    def write(self, chat, text, **fields):
        """Add a person's message, and return its id."""
        message = self._message(chat, text) | fields
        self.push(message=message)
        return message["message_id"]

    def upload(self, data, **fields):
        """Store a file, and return the fields that describe it in a message."""
        id = f"file-{next(self._ids)}"
        self.files[id] = data
        return {"file_id": id, "file_unique_id": id, **fields}

    def press(self, message, label):
        buttons = itertools.chain(*message["reply_markup"]["inline_keyboard"])
        (data,) = (button["callback_data"] for button in buttons if button["text"] == label)
        person = {"id": 1, "is_bot": False, "first_name": "A"}
        press = {"id": "q", "from": person, "chat_instance": "c", "message": message, "data": data}
        self.push(callback_query=press)

    def push(self, **update):
        self.unconfirmed.append({"update_id": next(self._ids), **update})
        self._news.set()

    def replies_to(self, id):
        return [message["text"] for message in self.posted if message["to"] == id]

    async def serve(self, request):
        method, form = request.match_info["method"], dict(await request.post())
        self.calls.append((method, form))
        fault = self.faults[method].pop(0) if self.faults.get(method) else None
        if isinstance(fault, int):
            return refusal(fault, HTTPStatus(fault).phrase)
        response = await self._perform(method, form)
        if fault == "hang up":
            request.transport.close()
        return response

    async def _perform(self, method, form):
        if self.floods and method in ("sendMessage", "editMessageText", "deleteMessage"):
            self.floods -= 1
            return refusal(429, "Too Many Requests", parameters={"retry_after": 1})
        if len(form.get("text", "").encode("utf-16-le")) > 2 * MAX_UTF16_UNITS:
            return refusal(400, "Bad Request: message is too long")
        match method:
            case "getMe":
                return ok({"id": 9, "is_bot": True, "first_name": "Bot", "username": "a_bot"})
            case "getUpdates" if self.conflicts:
                self.conflicts -= 1
                return refusal(409, "Conflict: terminated by other getUpdates request")
            case "getUpdates":
                return ok(await self._updates(int(form["offset"]), int(form.get("limit", 100))))
            case "getFile" if (id := form["file_id"]) in self.files:
                return ok({"file_id": id, "file_unique_id": id, "file_path": id})
            case "getFile":
                return refusal(400, "Bad Request: file is too big")
            case "sendMessage" | "sendPhoto" | "sendDocument":
                return self._post(form)
            case "editMessageText" | "deleteMessage":
                return self._change(int(form["message_id"]), form.get("text"))
            case "sendChatAction" | "answerCallbackQuery" | "editMessageReplyMarkup":
                return ok(True)
        return refusal(404, "Not Found")

    async def download(self, request):
        return web.Response(body=self.files[request.match_info["id"]])

    async def _updates(self, offset, limit):
        confirmed = [update for update in self.unconfirmed if update["update_id"] < offset]
        del self.unconfirmed[: len(confirmed)]
        if confirmed and self.on_confirm:
            self.on_confirm(confirmed)
        while not self.unconfirmed:
            self._news.clear()
            await self._news.wait()
        self.handed_out = self.unconfirmed[:limit]
        return self.handed_out

    def _post(self, form):
        message = self._message(int(form["chat_id"]), form.get("text", ""))
        if "reply_markup" in form:
            message["reply_markup"] = json.loads(form["reply_markup"])
        to = json.loads(form.get("reply_parameters", "{}")).get("message_id")
        shown = message | {"to": to, "topic": form.get("message_thread_id")}
        for kind in form.keys() & {"photo", "document"}:
            shown["file"] = (kind, form[kind].filename, form[kind].file.read())
        self.posted.append(shown)
        return ok(message)

    def _change(self, id, text):
        (message,) = (one for one in self.posted if one["message_id"] == id)
        if text == message["text"]:
            return refusal(400, "Bad Request: message is not modified")
        if text is None:
            self.posted.remove(message)
        message["text"] = text
        return ok(True)

    def _message(self, chat, text):
        place = {"id": chat, "type": "private"}
        return {"message_id": next(self._ids), "date": 1, "chat": place, "text": text}


def ok(result):
    return web.json_response({"ok": True, "result": result})


def refusal(code, description, **more):
    body = {"ok": False, "error_code": code, "description": description, **more}
    return web.json_response(body, status=code)
