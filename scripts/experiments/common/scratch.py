"""A throwaway folder and environment, with the mock model in a process of its own."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from scripts.experiments.common.child import child, report, request, wait_for_release
from tests.support.mock_model import Answer, MockModel, Request, answer
from tests.support.real_clis import path_with_node


@contextmanager
def scratch(*, with_model: bool) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield the folder, and an environment that holds nothing of this one."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="worker-pool-")))
        env = {"HOME": str(folder / "home"), "PATH": os.defpath}
        if with_model:
            model = stack.enter_context(child("common.scratch", {"home": env["HOME"]}, env))
            env = next(model.reports) | {"PATH": path_with_node()}
        yield folder, env


def _serve_model(home: Path) -> None:
    class ForgetfulModel(MockModel):
        """This model keeps no requests, so that the last is answered as quickly as the first."""

        def respond(self, request: Request) -> Answer:
            return answer(request, attempt=1)

    report(**ForgetfulModel().configure(home))
    wait_for_release()


if __name__ == "__main__":
    _serve_model(Path(request()["home"]))
