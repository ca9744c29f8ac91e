"""The cores and memory that this process may use, which in a container are not the machine's."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_PROCESS = Path("/proc/self")
_ASSUMED = 2**34  # bytes of memory, where the system does not say


def cores() -> int:
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(own or 1, _cpu_quota(_PROCESS)))


def host_bytes() -> int:
    known = hasattr(os, "sysconf")
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else _ASSUMED
    limits = [
        limit
        for group in _groups(_PROCESS, "memory")
        for limit in _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    ]
    return min([physical, *limits])


@functools.cache  # every plain `vmap` asks
def _cpu_quota(process: Path) -> float:
    found = (
        _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for group in _groups(process, "cpu")
    )
    # A group without a quota has only a period.
    return min((pair[0] / pair[1] for pair in found if len(pair) == 2), default=math.inf)


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """The folders of the process's control groups, v1 or v2, and of the groups that hold them."""
    entries = (line.split(":", 2) for line in _read(process / "cgroup").splitlines())
    paths = {name: Path(path) for _, names, path in entries for name in names.split(",")}
    for mount in _read(process / "mountinfo").splitlines():
        _, _, _, root, folder, *_, options = mount.split()
        is_v1 = " - cgroup " in mount and controller in options.split(",")
        path = paths.get(controller) if is_v1 else paths.get("") if " - cgroup2 " in mount else None
        # A container may have only its own part of the hierarchy mounted.
        if path and path.is_relative_to(root) and ".." not in path.parts:
            inner = path.relative_to(root)
            yield from (folder / group for group in [inner, *inner.parents])


def _numbers(folder: Path, *names: str) -> list[int]:
    """Those in the files that exist. No limit is written as "max" or -1."""
    return [int(word) for name in names for word in _read(folder / name).split() if word.isdigit()]


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
