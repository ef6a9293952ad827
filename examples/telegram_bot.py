"""A Telegram bot that gives each chat its own agent, and loses nothing when it is restarted.

    pip install python-telegram-bot
    TELEGRAM_TOKEN=123:abc TELEGRAM_CHATS=111,222 AGENT=claude python telegram_bot.py

The agent runs as your user, so list only chats whose every member you would give a shell.
The id of any other chat that writes is logged. With no AGENT, the demo agent answers.
For the agent to send files, `worker-pool` must be on the PATH.
"""

import asyncio
import logging
import os
import signal
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import telegram
from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup, ReplyParameters, Update
from telegram.error import BadRequest, Conflict, NetworkError, RetryAfter, TelegramError

import worker_pool as wp

INSTRUCTIONS = "To give the user a file, run: worker-pool send --file PATH"
AGENTS = {
    "demo": wp.Demo(),
    "claude": wp.ClaudeCode(args=["--append-system-prompt", INSTRUCTIONS]),
    "codex": wp.Codex(args=["-c", f'developer_instructions="{INSTRUCTIONS}"']),
    "pi": wp.Pi(args=["--append-system-prompt", INSTRUCTIONS]),
}
HELP = "Write to me. /stop interrupts me, /compact shortens my memory, and /new starts afresh."
log = logging.getLogger("bot")


def route_of(message: telegram.Message) -> str:
    """A route is a chat's id, followed in a forum by a slash and the topic's id."""
    topic = f"/{message.message_thread_id}" if message.is_topic_message else ""
    return f"{message.chat_id}{topic}"


def chat_of(route: str) -> str:
    return route.partition("/")[0]


async def retryable(call: Awaitable[Any]) -> Any:
    """Turn Telegram's flood control into the exception that makes the pool try again."""
    try:
        return await call
    except RetryAfter as flood:
        raise wp.RetryLater(flood.retry_after) from flood


async def post(method: Callable[..., Awaitable[Any]], route: str, to: Any, **fields: Any) -> str:
    """Call one of the bot's send methods, in reply to the message whose id is `to`."""
    chat, _, topic = route.partition("/")
    quote = ReplyParameters(to, allow_sending_without_reply=True) if to else None
    sending = method(chat, message_thread_id=topic or None, reply_parameters=quote, **fields)
    return str((await retryable(sending)).id)


class Chats(wp.Sink):
    """Posts to Telegram. A turn's metadata is the id of the message that it answers."""

    max_chars = 4000  # Telegram allows 4096, and a preview adds the tool's name.
    preview_every_s = 3  # A bot may write to a group 20 times a minute.

    def __init__(self, bot: Bot) -> None:
        self.bot = bot

    def length(self, text: str) -> int:
        return len(text.encode("utf-16-le")) // 2

    async def send(self, message: wp.Message) -> str:
        return await self.show(message, message.text, message.replaces)

    async def preview(self, preview: wp.Preview) -> str:
        text = f"{preview.text}\n… {preview.tool or '':.40}".strip()
        return await self.show(preview, text, preview.platform_id)

    async def show(self, item: wp.Message | wp.Preview, text: str, in_place_of: str | None) -> str:
        if in_place_of:
            chat = chat_of(item.route)
            try:
                await retryable(self.bot.edit_message_text(text, chat, int(in_place_of)))
                return in_place_of
            except BadRequest as error:  # If somebody deleted the message, post a new one.
                if "not modified" in error.message:
                    return in_place_of
        return await post(self.bot.send_message, item.route, item.metadata, text=text)

    async def discard_preview(self, preview: wp.Preview) -> None:
        assert preview.platform_id
        await retryable(self.bot.delete_message(chat_of(preview.route), int(preview.platform_id)))

    async def send_file(self, message: wp.Message) -> str:
        file = message.file
        assert file
        data, where = await asyncio.to_thread(file.path.read_bytes), message.route
        if file.media_type in ("image/jpeg", "image/png"):
            with suppress(BadRequest):  # An image that is too large for a photo goes as a document.
                return await post(self.bot.send_photo, where, message.metadata, photo=data)
        document = telegram.InputFile(data, file.name)
        return await post(self.bot.send_document, where, message.metadata, document=document)

    async def typing(self, activity: wp.Activity) -> None:
        chat, _, topic = activity.route.partition("/")
        await self.bot.send_chat_action(chat, "typing", int(topic) if topic else None)

    async def turn_ended(self, reply: wp.Reply, route: str) -> None:
        if error := reply.error:  # The error's message is the CLI's, and is meant for the operator.
            log.warning("chat %s: %s: %s", route, reply.outcome, error.message)
            when = f" Try again after {error.retry_at:%H:%M %Z}." if error.retry_at else ""
            text = f"No answer: {reply.outcome} ({error.code}).{when}"
            await post(self.bot.send_message, route, reply.metadata, text=text)


class Questions:
    """Asks with buttons. People may also answer in words, by replying to the question."""

    def __init__(self, bot: Bot) -> None:
        self.bot = bot
        self.waiting: dict[str, asyncio.Queue[int | str]] = {}

    async def approve(self, request: wp.ApprovalRequest) -> wp.Allow | wp.Deny:
        if request.questions:
            return wp.Allow({one.text: await self.ask(request, one) for one in request.questions})
        question = wp.Question(f"May I? {request.summary}", ("Allow", "Always", "Deny"))
        answer = await self.ask(request, question)
        if answer in ("Allow", "Always"):
            return wp.Allow(remember=answer == "Always")
        return wp.Deny(f"The user answered: {answer}")

    async def ask(self, request: wp.ApprovalRequest, question: wp.Question) -> str | Sequence[str]:
        key, labels = uuid.uuid4().hex, [*question.options, *["Done"] * question.multiple]
        buttons = [
            InlineKeyboardButton(w, callback_data=f"{key} {n}") for n, w in enumerate(labels)
        ]
        # A reply is matched to its question by the buttons, so every question needs one.
        buttons = buttons or [InlineKeyboardButton("Reply in words", callback_data=f"{key} -1")]
        answers = self.waiting[key] = asyncio.Queue()
        try:
            await self.post(request, question.text, InlineKeyboardMarkup.from_column(buttons))
            chosen: list[str] = []
            while isinstance(answer := await answers.get(), int):
                if question.multiple and answer == len(question.options):
                    return list(dict.fromkeys(chosen))
                if answer in range(len(labels)):
                    if not question.multiple:
                        return labels[answer]
                    chosen.append(labels[answer])
            return answer
        finally:
            del self.waiting[key]

    async def post(self, request: wp.ApprovalRequest, text: str, buttons: object) -> None:
        while True:  # The pool ends this after its approval_timeout_s.
            try:
                fields = {"text": text[:2000], "reply_markup": buttons}
                await post(self.bot.send_message, request.route, request.metadata, **fields)
                return
            except wp.RetryLater as flood:
                await asyncio.sleep(flood.after_s)

    async def on_button(self, press: telegram.CallbackQuery) -> None:
        key, _, number = (press.data or "").partition(" ")
        if key in self.waiting:
            self.waiting[key].put_nowait(int(number))
            await press.answer("Noted.")
        else:
            await press.answer("That request is over.")
            await press.edit_message_reply_markup(None)

    def take_answer(self, message: telegram.Message) -> bool:
        """Return True if the message is a reply to a question that is waiting."""
        markup = message.reply_to_message and message.reply_to_message.reply_markup
        key = markup and str(markup.inline_keyboard[0][0].callback_data).partition(" ")[0]
        if not (key and message.text and key in self.waiting):
            return False
        self.waiting[key].put_nowait(message.text)
        return True


async def on_message(pool: wp.Pool, message: telegram.Message) -> None:
    session, text = pool.session(route_of(message)), message.text or message.caption or ""
    # In a group, a command may end with the name of the bot that it is for.
    command, _, addressee = text.split()[0].partition("@") if text.startswith("/") else ("", "", "")
    if addressee and addressee.lower() != message.get_bot().username.lower():
        return
    match command:
        case "/start":
            await message.reply_text(HELP)
        case "/stop":
            await session.interrupt(queued=True)
        case "/compact":
            await session.compact()
            await message.reply_text("I will shorten my memory of this conversation.")
        case "/new":
            # The other chats don't wait for this one's last sends, which go on regardless.
            with suppress(TimeoutError):
                await asyncio.wait_for(session.close(), pool.limits.sigkill_after_s)
            await message.reply_text("This is a new conversation.")
        case _ if (files := await download(message)) or text:
            id = message.id
            await session.submit(text, files=files, when_busy="merge", turn_id=str(id), metadata=id)


async def download(message: telegram.Message) -> list[tuple[str, bytes]]:
    attachment = message.photo[-1] if message.photo else message.document
    if attachment is None:
        return []
    name = (message.document.file_name or "file") if message.document else "photo.jpg"
    try:
        return [(name, bytes(await (await attachment.get_file()).download_as_bytearray()))]
    except TelegramError as error:
        raise wp.InvalidRequest(f"the download failed ({error.message})") from None


async def on_update(pool: wp.Pool, questions: Questions, update: Update) -> None:
    if update.callback_query:
        await questions.on_button(update.callback_query)
    elif (message := update.message) and not questions.take_answer(message):
        try:
            await on_message(pool, message)
        except (wp.QueueFull, wp.InvalidRequest) as refusal:
            await message.reply_text(f"I can't take that: {refusal}")


async def listen(pool: wp.Pool, questions: Questions, allowed: set[int]) -> None:
    """Telegram forgets an update once a later one is asked for, so each is on disk before that.

    The library's `Application` asks before its handlers have run. Here a restart repeats at most
    the last update, and a prompt's `turn_id` makes that harmless.
    """
    offset, kinds = 0, [Update.MESSAGE, Update.CALLBACK_QUERY]
    while True:
        try:
            updates = await questions.bot.get_updates(offset, 1, 30, allowed_updates=kinds)
        except (NetworkError, RetryAfter, Conflict) as error:  # A redeploy can cause a conflict.
            log.warning("could not get updates: %s", error)
            await asyncio.sleep(1)
            continue
        for update in updates:
            offset, chat = update.update_id + 1, update.effective_chat
            if not (chat and chat.id in allowed):
                log.warning("ignored chat %s: it is not in TELEGRAM_CHATS", chat and chat.id)
                continue
            try:
                await on_update(pool, questions, update)
            except TelegramError as error:
                log.warning("could not answer update %s: %s", update.update_id, error)


async def main() -> None:
    try:
        token = os.environ.pop("TELEGRAM_TOKEN")  # The agents must not inherit the token.
        agent = AGENTS[os.environ.get("AGENT", "demo")]
        allowed = {int(chat) for chat in os.environ["TELEGRAM_CHATS"].split(",")}
    except (KeyError, ValueError) as error:
        raise SystemExit(f"A setting is missing or wrong: {error}\n\n{__doc__}") from None
    server = os.environ.get("TELEGRAM_SERVER", "https://api.telegram.org")
    async with Bot(token, base_url=f"{server}/bot", base_file_url=f"{server}/file/bot") as bot:
        questions = Questions(bot)
        async with wp.Pool(
            agent,
            state_dir="state",
            work_dir="chats",
            sink=Chats(bot),
            approver=questions.approve,
            on_exit="detach",  # A busy agent finishes alone, and the next run sends its reply.
        ) as pool:
            listening = asyncio.create_task(listen(pool, questions, allowed))
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, listening.cancel)
            with suppress(asyncio.CancelledError):
                await listening


if __name__ == "__main__":
    logging.basicConfig()
    asyncio.run(main())
