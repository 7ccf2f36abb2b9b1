"""The bounds on the number of fork servers and on their memory."""

import pytest

from dagwire.host.warm.capacity import CapacityError, MemoryStatus, read_memory_status, select_servers_to_retire
from dagwire.host.warm.inventory import RunningServer

MIB = 2**20
MEMORY = MemoryStatus(4096 * MIB, 2048 * MIB)


def build_server(key, **changes):
    return RunningServer(key, 2, 2, True, False, False, 20 * MIB, 0)._replace(**changes)


def test_idle_server_remains_while_there_is_capacity():
    assert select_servers_to_retire([build_server("a", idle_seconds=500)], MEMORY) == []


def test_longest_idle_server_without_tasks_is_retired(monkeypatch):
    monkeypatch.setenv("DAGWIRE_MAX_SERVERS", "3")
    servers = [
        build_server("a", idle_seconds=200),
        build_server("b", idle_seconds=300),
        build_server("c", idle_seconds=400, has_children=True),
    ]
    assert select_servers_to_retire(servers, MEMORY) == [servers[1]]


def test_servers_use_at_most_a_quarter_of_the_memory():
    with pytest.raises(CapacityError, match="could exceed their limit, 1073 MB"):
        select_servers_to_retire([build_server("a", memory_size=900 * MIB)], MEMORY)


def test_starting_server_counts_with_an_estimated_size():
    with pytest.raises(CapacityError, match="fork servers use 134 MB"):
        select_servers_to_retire([build_server("a", is_ready=False)], MemoryStatus(800 * MIB, 700 * MIB))


def test_no_server_starts_while_memory_is_short():
    with pytest.raises(CapacityError, match="only 104 MB of memory are available"):
        select_servers_to_retire([], MEMORY._replace(available_size=100 * MIB))


@pytest.mark.parametrize(
    ("cgroup", "files", "expected"),
    [
        ("0::/", {"memory.max": "max"}, (8192, 4096)),
        (
            "0::/pod/container",
            {
                "pod/container/memory.max": "max",
                "pod/memory.max": "1000\n",
                "pod/memory.current": "900\n",
                "pod/memory.stat": "anon 600\nactive_file 100\ninactive_file 200\n",
            },
            (1000, 400),
        ),
        (
            "4:memory:/docker/unmounted\n3:cpu:/",
            {
                "memory/memory.limit_in_bytes": "1000\n",
                "memory/memory.usage_in_bytes": "900\n",
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
            },
            (1000, 300),
        ),
    ],
    ids=["no limit", "version 2", "version 1"],
)
def test_memory_status_is_the_lowest_of_the_machine_and_its_cgroups(tmp_path, cgroup, files, expected):
    contents = {"proc/meminfo": "MemTotal:  8 kB\nMemAvailable:  4 kB\n", "proc/self/cgroup": cgroup}
    for name, text in (contents | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read_memory_status(str(tmp_path)) == expected
