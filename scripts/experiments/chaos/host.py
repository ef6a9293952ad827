"""The bot's process. It is forked, since starting Python anew would cost more than ten turns."""

import gc
import multiprocessing
from contextlib import suppress

import msgspec.inspect  # noqa: F401 (each host would otherwise import it anew, for its tools)

from scripts.experiments.chaos import bot, upgrade
from scripts.experiments.chaos.journal import Entry


class Host:
    def __init__(self, settings: bot.BotSettings, seed: str) -> None:
        self.redeploy: str | None = None
        """How the bot has been told to make way for the next one."""
        main = upgrade.released_main if settings.is_released else bot.main
        theirs, self._orders = multiprocessing.Pipe(duplex=False)

        def run() -> None:
            self._orders.close()  # Otherwise the bot would never see the end of its orders.
            main(settings, seed, theirs)

        gc.freeze()  # A collection in the child would copy every page that it has from here.
        self.process = multiprocessing.get_context("fork").Process(target=run)
        self.process.start()
        theirs.close()

    def tell(self, order: Entry) -> None:
        with suppress(BrokenPipeError):  # The storm's next step reports a host that has exited.
            self._orders.send(order)

    def begin_redeploy(self, how: str) -> bool:
        """Return False if one is under way already."""
        if self.redeploy:
            return False
        self.redeploy = how
        self.tell({"do": "redeploy", "how": how})
        return True

    def close_pipe(self) -> None:
        """Any other forked process must call this, or the bot would never see its orders end."""
        self._orders.close()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()
        self._orders.close()

    def close(self, timeout_s: float) -> bool:
        """Have the bot close its pool, and return whether it did so in time."""
        self._orders.close()
        self.process.join(timeout_s)
        in_time = not self.process.is_alive()
        self.kill()
        return in_time
