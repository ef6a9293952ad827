"""A Telegram bot that gives each chat its own agent, and loses nothing when it is restarted.

    pip install python-telegram-bot
    TELEGRAM_TOKEN=123:abc TELEGRAM_CHATS=111,222 AGENT=claude python telegram_bot.py

The agent can read its key and reach the network, so list only chats whose members you trust.
The id of any other chat that writes is logged. With no AGENT, the demo agent answers.

Telegram can't drop repeats, so a bot that is killed in mid-send may post that message twice.
After a restart a waiting request takes its buttons or a reply to them, but no bare words, and a
half-made choice of several options begins again. Edits of old messages are not passed on.
"""

import asyncio
import logging
import os
import signal
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from textwrap import indent
from typing import Any

import httpx
import telegram
from telegram import Bot, InlineKeyboardMarkup, ReplyParameters, Update
from telegram import InlineKeyboardButton as Button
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
CHOICES = ("Allow", "Always", "Deny")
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

    max_chars = 4000  # Telegram allows 4096, and a preview adds its last steps.
    preview_every_s = 3  # A bot may write to a group 20 times a minute.

    def __init__(self, bot: Bot) -> None:
        self.bot = bot
        # These are by request, and only until it ends. The request itself is stored by the pool.
        self.posts = defaultdict[str, list[str]](list)
        self.ticked = defaultdict[str, dict[wp.Question, list[str]]](dict)
        self.answers = defaultdict[str, dict[str, list[str]]](dict)

    def length(self, text: str) -> int:
        return len(text.encode("utf-16-le")) // 2

    async def send(self, message: wp.Message) -> str:
        return await self.show(message, message.text, message.replaces)

    async def preview(self, preview: wp.Preview) -> str:
        steps = "\n".join(f"{step.status}: {step.title:.35}" for step in preview.steps[-2:])
        text = f"{preview.text}\n… {steps}".strip()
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
        elif reply.truncated:
            await post(self.bot.send_message, route, reply.metadata, text="(Cut off at a limit.)")

    async def approval(self, request: wp.ApprovalRequest) -> str:
        pages: list[dict[str, Any]] = []
        for question in questions_of(request):
            pages += [{"text": text} for text in self.split(question.text, request.route) or ["?"]]
            keys = [Button(label, callback_data=data) for data, label in buttons(request, question)]
            pages[-1]["reply_markup"] = InlineKeyboardMarkup.from_column(keys) if keys else None
        ids = self.posts[request.id]
        for page in pages[len(ids) :]:  # A new try goes on where the last was refused.
            ids.append(await post(self.bot.send_message, request.route, request.metadata, **page))
        return " ".join(ids)

    async def approval_ended(self, request: wp.ApprovalRequest, _: bool, ids: str | None) -> None:
        for notes in (self.posts, self.ticked, self.answers):
            notes.pop(request.id, None)
        for id in (ids or "").split():
            clearing = self.bot.edit_message_reply_markup(chat_of(request.route), int(id))
            with suppress(BadRequest):  # This message has no buttons, or was deleted.
                await retryable(clearing, True)


def questions_of(request: wp.ApprovalRequest) -> Sequence[wp.Question]:
    return request.questions or [wp.Question(f"May I? {request.details}", CHOICES)]


def buttons(request: wp.ApprovalRequest, question: wp.Question) -> list[tuple[str, str]]:
    """Return each button's data and label. They are the same in every run of the bot."""
    key = f"{request.id} {questions_of(request).index(question)}"
    labels = [*question.options, *["Done"] * question.multiple]
    return [(f"{key} {number}", label) for number, label in enumerate(labels)]


async def take_answer(
    pool: wp.Pool, chats: Chats, message: Any, text: str = "", data: str | None = None
) -> bool:
    """Take a button's data or a person's words as an answer, if a request here is open for it."""
    here = [one for one in await pool.approvals() if one.route == route_of(message)]
    if not data and (quoted := message.reply_to_message) and quoted.reply_markup:
        data = quoted.reply_markup.inline_keyboard[0][0].callback_data
    for request, question in ((one, asked) for one in here for asked in questions_of(one)):
        labels, answers = dict(buttons(request, question)), chats.answers[request.id]
        # Bare words count only below a post of this run, since a restart may repeat a message.
        is_last = len(here) == 1 and any(int(id) < message.id for id in chats.posts[request.id])
        fits = question.text not in answers and (request.questions or text.lower() in YES_OR_NO)
        if not (data in labels if data else is_last and fits):
            continue
        word, ticked = text or labels[str(data)], chats.ticked[request.id].setdefault(question, [])
        if not request.questions:
            choice = YES_OR_NO.get(word.lower(), "Deny")
            yes, no = wp.Allow(remember=choice == "Always"), wp.Deny(f"The user answered: {word}")
            return await pool.answer(request.id, no if choice == "Deny" else yes)
        ticked += [word] if text or word in question.options else []
        if not (question.multiple and word in question.options and not text):
            answers[question.text] = [*dict.fromkeys(ticked)] if question.multiple else [word]
        is_whole = len(answers) == len(request.questions)
        return not is_whole or await pool.answer(request.id, wp.Allow(answers))
    return False


async def on_messages(pool: wp.Pool, chats: Chats, album: list[telegram.Message]) -> None:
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
        case _ if not (text and await take_answer(pool, chats, message, text)):
            prompt, files = await read(album)
            if prompt or files:
                how: Any = {"turn_id": str(message.id), "metadata": message.id}
                await session.submit(prompt, files=files, when_busy="merge", **how)


async def on_edit(pool: wp.Pool, message: telegram.Message, update_id: int) -> None:
    """Go back to before the message, and answer its new words. What came after it is forgotten."""
    session, turn_id = pool.session(route_of(message)), f"{message.id}/{update_id}"
    ids = [entry.turn_id or "" for entry in await session.history(limit=200)]
    earlier = next((id for id in ids if id.partition("/")[0] == str(message.id)), None)
    if earlier == turn_id:  # A restart has repeated this edit.
        return
    prompt, files = await read([message])
    if earlier:
        await session.interrupt(queued=True)
        await session.suspend(force=True)  # The other chats must not wait for a background task.
        await session.turn(earlier)
        await session.rewind(earlier)
    await session.submit(prompt, files=files, turn_id=turn_id, metadata=message.id)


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


async def on_updates(pool: wp.Pool, chats: Chats, updates: list[Update]) -> None:
    if press := updates[0].callback_query:
        is_taken = await take_answer(pool, chats, press.message, data=press.data)
        await press.answer("Noted." if is_taken else "That request is over.")
    elif album := [update.effective_message for update in updates if update.effective_message]:
        try:
            if not updates[0].edited_message:
                await on_messages(pool, chats, album)
            elif (album[0].text or album[0].caption or "/")[0] != "/":  # A live place moves too.
                await on_edit(pool, album[0], updates[0].update_id)
        except (wp.QueueFull, wp.InvalidRequest, wp.StoreError) as refusal:
            await retryable(album[-1].reply_text(f"I can't take that: {refusal}"))


async def next_updates(bot: Bot, offset: int, done: list[Update]) -> list[Update]:
    """Return the next update. If it begins an album, wait for the rest, and return those too."""
    album: list[Update] = []
    while True:
        kinds = [Update.MESSAGE, Update.EDITED_MESSAGE, Update.CALLBACK_QUERY]
        updates = await bot.get_updates(offset, timeout=30, allowed_updates=kinds)
        groups = {one: one.message and one.message.media_group_id for one in updates}
        if not updates or not groups[updates[0]] or updates[0] in done:
            return list(updates[:1])
        before, album = album, [one for one in updates if groups[one] == groups[updates[0]]]
        if album == before:
            return album
        await asyncio.sleep(1)


async def listen(pool: wp.Pool, chats: Chats, allowed: set[int]) -> None:
    """Telegram forgets an update once a later one is asked for, so each is on disk before that.

    The library's `Application` asks before its handlers have run. Here a restart repeats at most
    the last update or album, and a prompt's `turn_id` makes that harmless.
    """
    offset, done = 0, list[Update]()
    while True:
        updates = []
        try:
            updates = await next_updates(chats.bot, offset, done)
            chat = updates[0].effective_chat if updates else None
            if chat and chat.id not in allowed:
                log.warning("ignored chat %s: it is not in TELEGRAM_CHATS", chat.id)
            elif chat and updates[0] not in done:
                await on_updates(pool, chats, updates)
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
        chats = Chats(bot)
        async with wp.Pool(
            agent,
            state_dir="state",
            work_dir="chats",
            sink=chats,
            on_exit="detach",  # A busy agent goes on, and the next run takes it over.
        ) as pool:
            listening = asyncio.create_task(listen(pool, chats, allowed))
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, listening.cancel)
            with suppress(asyncio.CancelledError):
                await listening


if __name__ == "__main__":
    logging.basicConfig()
    asyncio.run(main())
