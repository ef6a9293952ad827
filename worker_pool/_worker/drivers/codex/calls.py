"""Queues calls to Codex. Each id begins with a label, so that its response explains itself."""

from bridge.tail import Row


class LabelledCalls:
    def __init__(self, outgoing: list[Row]) -> None:
        self._outgoing = outgoing
        self._count = 0

    def call(self, method: str, label: str = "", **params: object) -> None:
        """Queue a call. Its label is the method's name, unless another is given."""
        self._count += 1
        id = f"{label or method}#{self._count}"
        self._outgoing.append({"id": id, "method": method, "params": params})

    def notify(self, method: str) -> None:
        self._outgoing.append({"method": method})


def label_of(response: Row) -> str:
    return str(response["id"]).rpartition("#")[0]
