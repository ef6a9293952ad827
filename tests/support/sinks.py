"""A sink that remembers what it is offered."""

from worker_pool import Sink


class Recorder(Sink):
    """`on_send` is an async function of the message, which may raise or hang as a platform does."""

    def __init__(self, on_send=None):
        self.on_send = on_send
        self.offered, self.sent, self.ended = [], [], []

    @property
    def texts(self):
        return [message.text for message in self.sent]

    async def send(self, message):
        self.offered.append(message)
        if self.on_send:
            await self.on_send(message)
        self.sent.append(message)
        return f"p{len(self.sent)}"

    async def turn_ended(self, reply, route):
        self.ended.append((reply, route))


class Buttons(Recorder):
    """Posts requests too. `calls` has a line for each post, try of a request, and end of one."""

    def __init__(self, on_approval=None, on_send=None):
        super().__init__(on_send)
        self.on_approval = on_approval
        self.calls, self.asked, self.over = [], [], []

    async def send(self, message):
        id = await super().send(message)
        self.calls.append(message.text)
        return id

    async def approval(self, request):
        self.calls.append("approval")
        if self.on_approval:
            await self.on_approval(request)
        self.asked.append(request)
        return f"b{len(self.asked)}"

    async def approval_ended(self, request, allowed, platform_id):
        self.over.append(request)
        self.calls.append(f"ended {allowed} {platform_id}")
