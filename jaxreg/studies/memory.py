"""How much memory there is to work in."""

import os
from pathlib import Path
from typing import Any

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ASSUMED = 2**34  # where the system does not say


def host_bytes() -> int:
    if not hasattr(os, "sysconf"):
        return _ASSUMED
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(physical, int(limit)) if limit.isdigit() else physical


def default_budget(devices: list[Any]) -> int:
    """For each of this process's `devices`: half its free memory, or its share of the host's."""
    stats = [device.memory_stats() or {} for device in devices]
    if all("bytes_limit" in each for each in stats):
        return min(each["bytes_limit"] - each["bytes_in_use"] for each in stats) // 2
    return host_bytes() // (4 * len(devices))
