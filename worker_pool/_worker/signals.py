"""Makes signals readable from a descriptor, so that a loop handles them between its steps."""

import os
import signal

from worker_pool._ipc.channel import read_available


def catch(*numbers: signal.Signals) -> None:
    """Install the handlers. The template does this once, and each worker inherits them."""
    for number in numbers:
        signal.signal(number, lambda *_: None)


class SignalPipe:
    def __init__(self) -> None:
        self.fd, self._write_fd = os.pipe()
        os.set_blocking(self.fd, False)
        os.set_blocking(self._write_fd, False)
        signal.set_wakeup_fd(self._write_fd, warn_on_full_buffer=False)

    def take(self) -> set[int]:
        return set(read_available(self.fd)[0])

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        os.close(self.fd)
        os.close(self._write_fd)
