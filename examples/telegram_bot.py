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
from textwrap import indent
from typing import Any

import httpx
import telegram
from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup, ReplyParameters, Update
from telegram.error import BadRequest, NetworkError, RetryAfter, TelegramError
from telegram.request import HTTPXRequest

import worker_pool as wp

INSTRUCTIONS = "To give the user a file, run: worker-pool send --file PATH"
AGENTS = {
    "demo": wp.Demo(),
    "claude": wp.ClaudeCode(args=["--append-system-prompt", INSTRUCTIONS]),
    "codex": wp.Codex(args=["-c", f'developer_instructions="{INSTRUCTIONS}"']),
    "pi": wp.Pi(args=["--append-system-prompt", INSTRUCTIONS]),
}
HELP = "Write to me. /stop interrupts me, /compact shortens my memory, and /new starts afresh."
YES_OR_NO = {"yes": "Allow", "allow": "Allow", "always": "Always", "no": "Deny", "deny": "Deny"}
log = logging.getLogger("bot")


def route_of(message: telegram.Message) -> str:
    """A route is a chat's id, followed in a forum by a slash and the topic's id."""
    topic = f"/{message.message_thread_id}" if message.is_topic_message else ""
    return f"{message.chat_id}{topic}"


def chat_of(route: str) -> str:
    return route.partition("/")[0]


async def retryable(call: Awaitable[Any], harmless_twice: bool = False) -> Any:
    """Make the pool try again, unless the call may have acted and a second would act again."""
    try:
        return await call
    except RetryAfter as flood:
        raise wp.RetryLater(flood.retry_after) from flood
    except NetworkError as error:
        unsent = httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout | httpx.ProxyError
        is_down = error.message.startswith(("Bad Gateway", "Service Unavailable"))
        may_repeat = harmless_twice and not isinstance(error, BadRequest)
        if isinstance(error.__cause__, unsent) or is_down or may_repeat:
            raise wp.RetryLater from error
        raise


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
                await retryable(self.bot.edit_message_text(text, chat, int(in_place_of)), True)
                return in_place_of
            except BadRequest as error:  # If somebody deleted the message, post a new one.
                if "not modified" in error.message:
                    return in_place_of
        return await post(self.bot.send_message, item.route, item.metadata, text=text)

    async def discard_preview(self, preview: wp.Preview) -> None:
        assert preview.platform_id
        chat = chat_of(preview.route)
        await retryable(self.bot.delete_message(chat, int(preview.platform_id)), True)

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
    """Asks with buttons. People may also answer in words."""

    def __init__(self, chats: Chats) -> None:
        self.chats = chats
        self.waiting: dict[str, tuple[wp.ApprovalRequest, asyncio.Queue[int | str]]] = {}

    async def approve(self, request: wp.ApprovalRequest) -> wp.Allow | wp.Deny:
        if request.questions:
            return wp.Allow({one.text: await self.ask(request, one) for one in request.questions})
        question = wp.Question(f"May I? {request.details}", ("Allow", "Always", "Deny"))
        answer = await self.ask(request, question)
        if (word := YES_OR_NO.get(str(answer).lower())) in ("Allow", "Always"):
            return wp.Allow(remember=word == "Always")
        return wp.Deny(f"The user answered: {answer}")

    async def ask(self, request: wp.ApprovalRequest, question: wp.Question) -> str | Sequence[str]:
        key, labels = uuid.uuid4().hex, [*question.options, *["Done"] * question.multiple]
        buttons = [
            InlineKeyboardButton(w, callback_data=f"{key} {n}") for n, w in enumerate(labels)
        ]
        *earlier, last = self.chats.split(question.text, request.route) or ["?"]
        for text in earlier:  # The buttons come only after all that they are about.
            await self.post(request, text=text)
        answers = asyncio.Queue[int | str]()
        self.waiting[key] = request, answers
        try:
            markup = InlineKeyboardMarkup.from_column(buttons) if buttons else None
            await self.post(request, text=last, reply_markup=markup)
            chosen: list[str] = []
            while isinstance(answer := await answers.get(), int):
                if not question.multiple:
                    return labels[answer]
                if answer == len(question.options):
                    return list(dict.fromkeys(chosen))
                chosen.append(labels[answer])
            return [*chosen, answer] if chosen else answer
        finally:
            del self.waiting[key]

    async def post(self, request: wp.ApprovalRequest, **fields: Any) -> None:
        while True:  # The pool ends this after its approval_timeout_s.
            try:
                await post(self.chats.bot.send_message, request.route, request.metadata, **fields)
                return
            except wp.RetryLater as refusal:
                await asyncio.sleep(refusal.after_s)

    async def on_button(self, press: telegram.CallbackQuery) -> None:
        key, _, number = (press.data or "").partition(" ")
        if key in self.waiting:
            self.waiting[key][1].put_nowait(int(number))
            await press.answer("Noted.")
        else:
            await press.answer("That request is over.")
            await press.edit_message_reply_markup(None)

    def take_answer(self, message: telegram.Message, text: str) -> bool:
        """Any words answer a question. An approval takes a yes, a no, or a reply to its buttons."""
        markup = message.reply_to_message and message.reply_to_message.reply_markup
        here = [key for key, (one, _) in self.waiting.items() if one.route == route_of(message)]
        for key in here:
            request, answers = self.waiting[key]
            if markup:
                is_meant = key in str(markup.inline_keyboard[0][0].callback_data)
            else:
                is_meant = len(here) == 1 and bool(request.questions or text.lower() in YES_OR_NO)
            if is_meant:
                answers.put_nowait(text)
                return True
        return False


async def on_messages(pool: wp.Pool, questions: Questions, album: list[telegram.Message]) -> None:
    """Act on one message, or on all the messages of an album."""
    message = album[-1]
    session, text = pool.session(route_of(message)), message.text or ""
    # In a group, a command may end with the name of the bot that it is for.
    command, _, addressee = text.split()[0].partition("@") if text.startswith("/") else ("", "", "")
    if addressee and addressee.lower() != message.get_bot().username.lower():
        return
    match command:
        case "/start":
            await retryable(message.reply_text(HELP))
        case "/stop":
            await session.interrupt(queued=True)
        case "/compact":
            await retryable(message.reply_text("I will shorten my memory of this conversation."))
            await session.compact()
        case "/new":
            # The other chats don't wait for this one's last sends, which go on regardless.
            with suppress(TimeoutError):
                await asyncio.wait_for(session.close(), pool.limits.sigkill_after_s)
            await retryable(message.reply_text("This is a new conversation."))
        case _ if not (text and questions.take_answer(message, text)):
            prompt, files = await read(album)
            if prompt or files:
                how: Any = {"turn_id": str(message.id), "metadata": message.id}
                await session.submit(prompt, files=files, when_busy="merge", **how)


async def read(album: list[telegram.Message]) -> tuple[str, list[tuple[str, bytes]]]:
    """Return the words and the files of these messages, after those of one that they quote."""
    quoted, part, lines, files = album[0].reply_to_message, album[0].quote, [], []
    for message in [quoted, *album] if quoted else album:
        words = message.text or message.caption or ""
        lines.append(indent(part.text if part else words, "> ") if message is quoted else words)
        lines += [link.url for link in (*message.entities, *message.caption_entities) if link.url]
        item: Any = message.photo[-1] if message.photo else message.effective_attachment
        if hasattr(item, "get_file"):
            files.append(await download(item))
        elif item:  # A place, a contact or a poll.
            lines.append(f"{type(item).__name__}: {item.to_json()}")
    return "\n".join(filter(None, lines)), files


async def download(item: Any, tries: int = 3) -> tuple[str, bytes]:
    try:
        file = await item.get_file()
        name = getattr(item, "file_name", None) or file.file_path.rpartition("/")[2]
        return name, bytes(await file.download_as_bytearray())
    except TelegramError as error:
        if tries == 1 or isinstance(error, BadRequest):
            raise wp.InvalidRequest(f"the download failed ({error.message})") from None
    await asyncio.sleep(1)
    return await download(item, tries - 1)


async def on_updates(pool: wp.Pool, questions: Questions, updates: list[Update]) -> None:
    if press := updates[0].callback_query:
        await questions.on_button(press)
    elif album := [update.message for update in updates if update.message]:
        try:
            await on_messages(pool, questions, album)
        except (wp.QueueFull, wp.InvalidRequest, wp.StoreError) as refusal:
            await retryable(album[-1].reply_text(f"I can't take that: {refusal}"))


async def next_updates(bot: Bot, offset: int, done: list[Update]) -> list[Update]:
    """Return the next update. If it begins an album, wait for the rest, and return those too."""
    album: list[Update] = []
    while True:
        kinds = [Update.MESSAGE, Update.CALLBACK_QUERY]
        updates = await bot.get_updates(offset, timeout=30, allowed_updates=kinds)
        groups = {one: one.message and one.message.media_group_id for one in updates}
        if not updates or not groups[updates[0]] or updates[0] in done:
            return list(updates[:1])
        before, album = album, [one for one in updates if groups[one] == groups[updates[0]]]
        if album == before:
            return album
        await asyncio.sleep(1)


async def listen(pool: wp.Pool, questions: Questions, allowed: set[int]) -> None:
    """Telegram forgets an update once a later one is asked for, so each is on disk before that.

    The library's `Application` asks before its handlers have run. Here a restart repeats at most
    the last update or album, and a prompt's `turn_id` makes that harmless.
    """
    offset, done = 0, list[Update]()
    while True:
        updates = []
        try:
            updates = await next_updates(questions.chats.bot, offset, done)
            chat = updates[0].effective_chat if updates else None
            if chat and chat.id not in allowed:
                log.warning("ignored chat %s: it is not in TELEGRAM_CHATS", chat.id)
            elif chat and updates[0] not in done:
                await on_updates(pool, questions, updates)
        except (wp.RetryLater, TelegramError) as error:
            log.warning("Telegram is away, or refused a call: %r", error)
            if isinstance(error, wp.RetryLater) or not updates:
                await asyncio.sleep(1)
                continue  # The update is not confirmed, so it comes again.
        if updates:
            offset, done = updates[0].update_id + 1, done[-100:] + updates


async def main() -> None:
    try:
        token = os.environ.pop("TELEGRAM_TOKEN")  # The agents must not inherit the token.
        agent = AGENTS[os.environ.get("AGENT", "demo")]
        allowed = {int(chat) for chat in os.environ["TELEGRAM_CHATS"].split(",")}
    except (KeyError, ValueError) as error:
        raise SystemExit(f"A setting is missing or wrong: {error}\n\n{__doc__}") from None
    server = os.environ.get("TELEGRAM_SERVER", "https://api.telegram.org")
    patient = HTTPXRequest(256, read_timeout=25)  # A post that times out can't be tried again.
    async with Bot(token, f"{server}/bot", f"{server}/file/bot", patient) as bot:
        questions = Questions(chats := Chats(bot))
        async with wp.Pool(
            agent,
            state_dir="state",
            work_dir="chats",
            sink=chats,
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
