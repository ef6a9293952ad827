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
