"""The mock model in a process of its own, which notes every request in the storm's journal."""

import json
import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager

from scripts.experiments.chaos.journal import HANDED_OVER, TAG, StormFolder, marks
from tests.support.mock_model import Answer, MockModel, Request, answer


class RecordingModel(MockModel):
    def __init__(self, folder: StormFolder) -> None:
        self._folder = folder
        super().__init__()
        self.refusal = self._note_marks

    def _note_marks(self, body: bytes) -> None:
        """This gets all of every request, also of one for a title."""
        self._folder.note("model read", marks=sorted(marks(body)))

    def respond(self, request: Request) -> Answer:
        """Note the prompts that the model `saw`, and those that came after its last message."""
        saw: list[str] = []
        fresh: list[str] = []
        for item in json.loads(request.body):
            if item.get("role") == "assistant" or item.get("type", "").endswith("_call"):
                fresh = []
            else:
                tags = TAG.findall(HANDED_OVER.sub("", json.dumps(item)))
                saw, fresh = saw + tags, fresh + tags
        # A hand-over also repeats the turns that a damaged conversation still has.
        handed_over = TAG.findall("".join(HANDED_OVER.findall(request.body)))
        saw = sorted({*handed_over} - {*saw}) + saw
        reply = answer(request, attempt=1)
        text = None if reply.command or reply.tool else reply.text
        self._folder.note("request", saw=saw, fresh=fresh, answer=text)
        return reply

    def handle_error(self, *_: object) -> None:
        """A killed CLI leaves half a request, which is not worth a traceback."""


@contextmanager
def serving(folder: StormFolder) -> Iterator[MockModel]:
    """The storm forks its hosts, so it must have no thread and no connection of the model's."""
    model = RecordingModel(folder)
    model.shutdown()
    process = multiprocessing.get_context("fork").Process(target=model.serve_forever)
    process.start()
    model.server_close()
    try:
        yield model
    finally:
        process.kill()
        process.join()
