"""Fixtures for the tests of a session's data."""

import pytest

from worker_pool import Demo, Limits, Pool


@pytest.fixture
def pool_at(tmp_path, state_dir, cwd):
    """`pool_at("a")` is an unopened pool whose state and work folders are both under `a`."""

    def make(name, agents=None, *, sink=None, approver=None, **limits):
        return Pool(
            agents or Demo(),
            state_dir=tmp_path / name / "state",
            work_dir=tmp_path / name / "work",
            sink=sink,
            approver=approver,
            limits=Limits(**{"shutdown_grace_s": 0} | limits),
        )

    return make


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "chat.tar.gz"
