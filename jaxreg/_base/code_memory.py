"""Keep compiled programs from using up the process's memory mappings.

On a CPU each program takes about a thousand. Linux allows 65,530 by default, and XLA crashes the
process when it gets no more, which would be after some 70 different shapes.
"""

import gc
from pathlib import Path
from typing import Any

MOST_MAPPINGS = 40_000
_MAPPINGS = Path("/proc/self/maps")
_evictable: list[Any] = []


def evictable(jitted: Any) -> Any:
    """Let `make_room` drop what `jitted` has compiled."""
    _evictable.append(jitted)
    return jitted


def mappings() -> int:
    return _MAPPINGS.read_bytes().count(b"\n") if _MAPPINGS.exists() else 0


def make_room() -> None:
    """If mappings run short, drop jaxreg's programs. They compile again when next called."""
    if mappings() > MOST_MAPPINGS:
        for jitted in _evictable:
            jitted.clear_cache()
        gc.collect()
