"""A Telegram bot that gives each chat its own agent, and loses nothing when it is restarted.

    pip install python-telegram-bot
    TELEGRAM_TOKEN=123:abc TELEGRAM_CHATS=111,222 AGENT=claude python telegram_bot.py

The agent runs as your user, so list only chats whose every member you would give a shell.
The id of any other chat that writes is logged. With no AGENT, the demo agent answers.
"""

import asyncio
import logging
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import telegram
from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup, ReplyParameters, Update
from telegram.error import NetworkError, RetryAfter, TelegramError

import worker_pool as wp

AGENTS = {"demo": wp.Demo, "claude": wp.ClaudeCode, "codex": wp.Codex, "pi": wp.Pi}
log = logging.getLogger("bot")


class Chats(wp.Sink):
    """What goes to Telegram. A route is a chat's id, and a turn's metadata its message's id."""

    max_chars = 2048  # Telegram allows 4096 UTF-16 units, and an emoji takes two.

    def __init__(self, bot: Bot) -> None:
        self.bot = bot
        self.verdicts: dict[str, asyncio.Future[bool]] = {}

    async def post(self, chat: str, text: str, to: int | None, **more: Any) -> telegram.Message:
        quote = ReplyParameters(to, allow_sending_without_reply=True) if to else None
        try:
            return await self.bot.send_message(chat, text, reply_parameters=quote, **more)
        except RetryAfter as flood:
            raise wp.RetryLater(flood.retry_after) from flood

    async def send(self, message: wp.Message) -> str:
        return str((await self.post(message.route, message.text, message.metadata)).id)

    async def typing(self, activity: wp.Activity) -> None:
        await self.bot.send_chat_action(activity.route, "typing")

    async def turn_ended(self, reply: wp.Reply, route: str) -> None:
        if error := reply.error:  # Not its message, which is the CLI's, and meant for you.
            log.warning("chat %s: %s: %s", route, reply.outcome, error.message)
            when = f" Try again after {error.retry_at:%H:%M %Z}." if error.retry_at else ""
            await self.post(
                route, f"No answer: {reply.outcome} ({error.code}).{when}", reply.metadata
            )

    async def approve(self, request: wp.ApprovalRequest) -> bool:
        row = [
            InlineKeyboardButton(w, callback_data=f"{w} {request.id}") for w in ("Allow", "Deny")
        ]
        text, buttons = f"May I? {request.summary}", InlineKeyboardMarkup([row])
        self.verdicts[request.id] = asyncio.get_running_loop().create_future()
        try:
            await self.post(request.route, text, request.metadata, reply_markup=buttons)
            return await self.verdicts[request.id]
        finally:
            del self.verdicts[request.id]


async def on_button(chats: Chats, press: telegram.CallbackQuery) -> None:
    word, _, request_id = (press.data or "").partition(" ")
    verdict = chats.verdicts.get(request_id)
    if verdict and not verdict.done():
        verdict.set_result(word == "Allow")
        await press.answer()
    else:
        await press.answer("That request is over.")
    await press.edit_message_reply_markup(None)


async def on_text(pool: wp.Pool, message: telegram.Message, text: str) -> None:
    folder = Path("chats", str(message.chat_id))
    folder.mkdir(parents=True, exist_ok=True)
    session = pool.session(str(message.chat_id), cwd=folder)
    match text.partition("@")[0]:  # In a group, a command ends with the bot's name.
        case "/start":
            await message.reply_text("Write to me. /stop interrupts me, and /new starts afresh.")
        case "/stop":
            await session.interrupt(queued=True)
        case "/new":
            # The other chats don't wait for this one's last sends, which go on regardless.
            with suppress(TimeoutError):
                await asyncio.wait_for(session.close(), pool.limits.sigkill_after_s)
            await message.reply_text("This is a new conversation.")
        case _:
            try:
                await session.submit(text, turn_id=str(message.id), metadata=message.id)
            except (wp.QueueFull, wp.InvalidRequest) as refusal:
                await message.reply_text(f"I can't take that: {refusal}")


async def listen(pool: wp.Pool, chats: Chats, allowed: set[int]) -> None:
    """Telegram forgets an update once a later one is asked for, so each is on disk before that.

    The library's `Application` asks before its handlers have run. Here a restart repeats at most
    the last update, and a prompt's `turn_id` makes that harmless.
    """
    offset, kinds = 0, [Update.MESSAGE, Update.CALLBACK_QUERY]
    while True:
        try:
            for update in await chats.bot.get_updates(offset, 1, 30, allowed_updates=kinds):
                offset, chat = update.update_id + 1, update.effective_chat
                try:
                    if not (chat and chat.id in allowed):
                        log.warning(
                            "ignored chat %s: it is not in TELEGRAM_CHATS", chat and chat.id
                        )
                    elif update.callback_query:
                        await on_button(chats, update.callback_query)
                    elif update.message and update.message.text:
                        await on_text(pool, update.message, update.message.text)
                except TelegramError as error:
                    log.warning("could not answer update %s: %s", update.update_id, error)
        except (NetworkError, RetryAfter) as error:
            log.warning("could not get updates: %s", error)
            await asyncio.sleep(1)


async def main() -> None:
    try:
        token, agent = os.environ["TELEGRAM_TOKEN"], AGENTS[os.environ.get("AGENT", "demo")]()
        allowed = {int(chat) for chat in os.environ["TELEGRAM_CHATS"].split(",")}
    except (KeyError, ValueError) as error:
        raise SystemExit(f"A setting is missing or wrong: {error}\n\n{__doc__}") from None
    server = os.environ.get("TELEGRAM_SERVER", "https://api.telegram.org")
    async with Bot(token, base_url=f"{server}/bot") as bot:
        chats = Chats(bot)
        # Detached, a busy agent finishes alone, and the next run sends its reply.
        async with wp.Pool(
            agent, state_dir="state", sink=chats, approver=chats.approve, on_exit="detach"
        ) as pool:
            listening = asyncio.create_task(listen(pool, chats, allowed))
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, listening.cancel)
            with suppress(asyncio.CancelledError):
                await listening


if __name__ == "__main__":
    logging.basicConfig()
    asyncio.run(main())
