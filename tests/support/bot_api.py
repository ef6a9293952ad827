"""As much of Telegram's Bot API as the example bot uses, on loopback."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

from aiohttp import web

MAX_UTF16_UNITS = 4096


@asynccontextmanager
async def bot_api():
    api, app = BotApi(), web.Application()
    app.router.add_post("/bot{token}/{method}", api.serve)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        api.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield api
    finally:
        await runner.cleanup()


class BotApi:
    def __init__(self):
        self.unconfirmed, self.posted, self.calls = [], [], []
        self.floods = 0
        """How many of the next messages meet flood control."""
        self.on_confirm = None
        """Called with the updates that the bot has just told the server to forget."""
        self._ids, self._news = itertools.count(1), asyncio.Event()

    def write(self, chat, text):
        """A person's message. Gives its id."""
        message = self._message(chat, text)
        self.push(message=message)
        return message["message_id"]

    def press(self, message, label):
        (row,) = message["reply_markup"]["inline_keyboard"]
        (data,) = (button["callback_data"] for button in row if button["text"] == label)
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
        match method:
            case "getMe":
                return ok({"id": 9, "is_bot": True, "first_name": "Bot", "username": "a_bot"})
            case "getUpdates":
                return ok(await self._updates(int(form["offset"]), int(form.get("limit", 100))))
            case "sendMessage":
                return self._post(form)
            case "sendChatAction" | "answerCallbackQuery" | "editMessageReplyMarkup":
                return ok(True)
        return refusal(404, "Not Found")

    async def _updates(self, offset, limit):
        confirmed = [update for update in self.unconfirmed if update["update_id"] < offset]
        del self.unconfirmed[: len(confirmed)]
        if confirmed and self.on_confirm:
            self.on_confirm(confirmed)
        while not self.unconfirmed:
            self._news.clear()
            await self._news.wait()
        return self.unconfirmed[:limit]

    def _post(self, form):
        if self.floods:
            self.floods -= 1
            return refusal(429, "Too Many Requests", parameters={"retry_after": 1})
        if len(form["text"].encode("utf-16-le")) > 2 * MAX_UTF16_UNITS:
            return refusal(400, "Bad Request: message is too long")
        message = self._message(int(form["chat_id"]), form["text"])
        if "reply_markup" in form:
            message["reply_markup"] = json.loads(form["reply_markup"])
        to = json.loads(form.get("reply_parameters", "{}")).get("message_id")
        self.posted.append(message | {"to": to})
        return ok(message)

    def _message(self, chat, text):
        place = {"id": chat, "type": "private"}
        return {"message_id": next(self._ids), "date": 1, "chat": place, "text": text}


def ok(result):
    return web.json_response({"ok": True, "result": result})


def refusal(code, description, **more):
    body = {"ok": False, "error_code": code, "description": description, **more}
    return web.json_response(body, status=code)
