"""Cores and memory in a container, from stand-ins for Linux's files."""

import os

import pytest

from jaxreg._core import host

V2 = "30 20 0:26 / {0}/unified rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = """\
31 20 0:27 {root} {{0}}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
32 20 0:28 {root} {{0}}/cpuset rw - cgroup cgroup rw,cpuset
33 20 0:29 {root} {{0}}/memory rw - cgroup cgroup rw,memory"""
MACHINE = (64, 2**40)

CASES = {
    "no files": (None, None, {}, MACHINE),
    "v2 in a namespace": (
        "0::/",
        V2,
        {"unified/cpu.max": "250000 100000", "unified/memory.max": "3000"},
        (3, 3000),
    ),
    "v2 unlimited": (
        "0::/",
        V2,
        {"unified/cpu.max": "max 100000", "unified/memory.max": "max"},
        MACHINE,
    ),
    "v2 nested": (
        "0::/slurm/job:1/step",
        V2,
        {
            "unified/slurm/cpu.max": "800000 100000",
            "unified/slurm/job:1/cpu.max": "20000 100000",
            "unified/slurm/job:1/step/cpu.max": "max 100000",
            "unified/slurm/memory.high": "2000",
            "unified/slurm/job:1/step/memory.max": "5000",
            "unified/slurm/other/memory.max": "1",
        },
        (1, 2000),
    ),
    "v2 outside its namespace": ("0::/../other", V2, {"unified/memory.max": "1"}, MACHINE),
    "v1 nested, beside v2": (
        "3:cpuset:/\n2:cpu,cpuacct:/pods/a\n1:memory:/jobs/b\n0::/",
        V1.format(root="/") + "\n" + V2,
        {
            "cpu,cpuacct/pods/cpu.cfs_quota_us": "200000",
            "cpu,cpuacct/pods/cpu.cfs_period_us": "50000",
            "cpu,cpuacct/pods/a/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/pods/a/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "9223372036854771712",
            "memory/jobs/b/memory.limit_in_bytes": "7000",
        },
        (4, 7000),
    ),
    "v1 with only its own part mounted": (
        "2:cpu,cpuacct:/docker/a\n1:memory:/docker/a",
        V1.format(root="/docker/a"),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": "9900000",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "9000",
        },
        (64, 9000),
    ),
}


@pytest.mark.parametrize("groups, mounts, files, expected", CASES.values(), ids=CASES)
def test_the_tightest_limit_holds(groups, mounts, files, expected, tmp_path, monkeypatch):
    if groups:
        disk = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        files = files | {"cgroup": groups, "mountinfo": disk + mounts.format(tmp_path)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(host, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", lambda _: 2**20, raising=False)
    assert (host.cores(), host.host_bytes()) == expected
