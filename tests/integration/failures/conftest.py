"""Fixtures for the failure tests. Each test must leave no descriptor, thread or task behind."""

import sys

import pytest

from tests.support.faults import hide_linux, no_leaks


@pytest.fixture(params=["linux", "portable"])
def system(request, monkeypatch, tmp_path):
    """Run the test as it is, and again with no /proc, pidfds or subreapers, as on macOS."""
    if request.param == "portable":
        hide_linux(monkeypatch, tmp_path)
    elif sys.platform != "linux":
        pytest.skip("this variant needs Linux")
    return request.param


@pytest.fixture(autouse=True)
async def nothing_leaks():
    async with no_leaks():
        yield
