"""Memory pressure is read from cgroup trees, which these tests make up."""

from types import SimpleNamespace

import psutil
import pytest

from worker_pool._system.memory import used_fraction

MACHINE = 0.25


@pytest.fixture
def reading(tmp_path, monkeypatch):
    machine = SimpleNamespace(total=10_000, available=7_500)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)

    def read(membership, *cgroups):
        files = {f"sys/fs/cgroup/{name}": text for one in cgroups for name, text in one.items()}
        for name, text in (files | {"proc/self/cgroup": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return used_fraction(tmp_path)

    return read


def v2(folder, limit, used, cache=0):
    return {
        f"{folder}/memory.max": limit,
        f"{folder}/memory.current": used,
        f"{folder}/memory.stat": f"anon 1\ninactive_file {cache}",
    }


def v1(folder, limit, used, cache=0):
    return {
        f"memory/{folder}/memory.limit_in_bytes": limit,
        f"memory/{folder}/memory.usage_in_bytes": used,
        f"memory/{folder}/memory.stat": f"inactive_file 1\ntotal_inactive_file {cache}",
    }


def test_cgroup_v2_is_read_less_the_cache_that_can_be_dropped(reading):
    assert reading("0::/bot", v2("bot", 1000, 900, cache=100)) == 0.8


def test_cgroup_v1_is_read_from_the_memory_controller(reading):
    assert reading("5:cpu:/other\n4:memory:/bot\n0::/", v1("bot", 1000, 900, cache=300)) == 0.6


def test_the_fullest_of_the_enclosing_cgroups_counts(reading):
    tree = v2("a", 2000, 1800), v2("a/b", "max", 500), v2("a/b/c", 1000, 500)
    assert reading("0::/a/b/c", *tree) == 0.9


@pytest.mark.parametrize(("high", "limit"), [(1000, "max"), (1000, 2000), ("max", 1000)])
def test_the_lower_of_memory_high_and_memory_max_counts(reading, high, limit):
    assert reading("0::/bot", v2("bot", limit, 900), {"bot/memory.high": high}) == 0.9


def test_a_container_may_show_its_own_cgroup_at_the_top(reading):
    assert reading("4:memory:/docker/1234", v1(".", 1000, 400)) == 0.4


def test_a_full_machine_counts_although_the_cgroup_has_room(reading):
    psutil.virtual_memory().available = 100
    assert reading("0::/bot", v2("bot", 1000, 500)) == 0.99


def test_no_cache_that_can_be_reclaimed_counts_but_shared_memory_does(reading):
    cache = "file 7000\nshmem 2000\nactive_file 3500\ninactive_file 1500\nslab_reclaimable 500"
    assert reading("0::/a", v2("a", 9000, 8500), {"a/memory.stat": cache}) == 1 / 3
    cache = "total_shmem 2000\ntotal_active_file 4000\ntotal_inactive_file 1500"
    assert reading("4:memory:/a", v1("a", 9000, 8500), {"memory/a/memory.stat": cache}) == 1 / 3


def test_with_no_limit_the_machines_memory_counts(reading):
    assert reading("0::/bot", v2("bot", "max", 900)) == MACHINE
    assert reading("4:memory:/bot", v1("bot", 2**63 - 4096, 900)) == MACHINE


def test_with_no_cgroups_the_machines_memory_counts(reading, tmp_path):
    assert used_fraction(tmp_path) == MACHINE
