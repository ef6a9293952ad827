"""A sink that keeps a chat as its members would see it, with previews and files."""

from tests.support.sinks import Recorder


class Chat(Recorder):
    """`on_preview` is an async function of the preview, which may raise or hang."""

    preview_every_s = 0.01

    def __init__(self, on_send=None, on_preview=None):
        super().__init__(on_send)
        self.on_preview = on_preview
        self.previews, self.discarded, self.activities, self.files = [], [], [], []

    async def send(self, message):
        posted = await super().send(message)
        return message.replaces or posted

    async def send_file(self, message):
        posted = await super().send(message)
        self.files.append((message.file.name, message.file.path.read_bytes()))
        return posted

    async def preview(self, preview):
        self.previews.append(preview)
        if self.on_preview:
            await self.on_preview(preview)
        return preview.platform_id or f"preview-{preview.turn_id}"

    async def discard_preview(self, preview):
        self.discarded.append((preview.route, preview.platform_id))

    async def typing(self, activity):
        self.activities.append(activity)
