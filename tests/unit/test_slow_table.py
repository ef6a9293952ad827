"""The table of slow cases stays true when tests are renamed."""

import pytest

from tests.support import slow


def test_each_line_decides_some_case(request):
    if request.config.args_source != pytest.Config.ArgsSource.TESTPATHS:
        pytest.skip("only a part of the suite was collected")
    used = set(map(slow.deciding_line, request.config.stash[slow.COLLECTED]))
    assert [line for line in slow.RULES if line not in used] == []
