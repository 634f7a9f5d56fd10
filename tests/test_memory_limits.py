"""The memory check's idea of what is free, under the process's limits and its cgroups'."""

import resource
from types import SimpleNamespace

import psutil
import pytest

from jaxrl.run import memory


@pytest.fixture(autouse=True)
def _a_small_process_on_a_large_machine(monkeypatch, tmp_path):
    used = SimpleNamespace(rss=10, data=20, vms=30)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: used)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=9000))
    monkeypatch.setattr(memory, "PROCESS", tmp_path)


@pytest.mark.parametrize(
    ("limits", "free"),
    [
        ({}, 9000),
        ({resource.RLIMIT_AS: 500}, 470),
        ({resource.RLIMIT_DATA: 500}, 480),
        ({resource.RLIMIT_AS: 5}, 0),
    ],
)
def test_the_processs_own_limits_count(monkeypatch, limits, free):
    unlimited = resource.RLIM_INFINITY
    monkeypatch.setattr(resource, "getrlimit", lambda x: (limits.get(x, unlimited), unlimited))
    assert memory.host_memory() == free


@pytest.mark.parametrize(
    ("line", "kind", "file", "unlimited", "held"),
    [
        ("0:", "cgroup2 cgroup2 rw", "memory.max", "max", "anon"),
        ("4:cpu,memory", "cgroup x rw,cpu,memory", "memory.limit_in_bytes", 2**63, "total_rss"),
    ],
)
@pytest.mark.parametrize(("root", "job"), [("/", "slurm/job"), ("/slurm/job", ".")])
def test_a_jobs_cgroup_counts_with_all_that_its_tasks_hold(
    tmp_path, line, kind, file, unlimited, held, root, job
):
    (tmp_path / "cgroup").write_text(f"9:pids:/other\n{line}:/slurm/job/task\n")
    (tmp_path / "mountinfo").write_text(f"1 2 0:3 {root} {tmp_path}/groups rw shared:4 - {kind}\n")
    (task := tmp_path / "groups" / job / "task").mkdir(parents=True)
    (task / file).write_text(f"{unlimited}\n")
    (task.parent / file).write_text("800\n")
    (task.parent / "memory.stat").write_text(f"{held} 100\nfile 600\ncache 600\n")
    assert memory.host_memory() == 700
    (task / file).write_text("300\n")
    assert memory.host_memory() == 290
