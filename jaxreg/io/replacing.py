"""Write a file under a hidden name, and put it in place once it is whole."""

import contextlib
import hashlib
import os
import platform
import re
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl

# Locks may not reach other machines that share the folder, so a draft says whose it is.
_HOST = hashlib.sha256(platform.node().encode()).hexdigest()[:8]
_is_draft = re.compile(r"\.jaxreg-[0-9a-f]{16}\.tmp").fullmatch
_LONGEST_PAUSE = 24 * 3600  # seconds without a write, after which any save has surely died
_SHARE_OF_TIME = 0.01  # that goes on listing a folder, however many files it holds
_next_search: dict[Path, float] = {}


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is whole and on the disk."""
    target = Path(path).expanduser().resolve()  # so that a link stays a link
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {target.parent}.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {path}: it is a folder or a device, not a file.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot save to {path}: it is read-only.")
    _remove_abandoned(target.parent)
    draft = target.with_name(f".jaxreg-{_HOST}{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as file:
            is_locked = _lock(file)
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if not is_locked:
                file.close()  # Windows cannot rename an open file
            os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _lock(file: IO[bytes]) -> bool:
    """Whether it got the lock, which ends when the file is closed or its process dies."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def _remove_abandoned(folder: Path) -> None:
    """Delete the drafts of saves that were killed."""
    if (start := time.monotonic()) < _next_search.get(folder, 0):
        return
    with contextlib.suppress(OSError):  # a folder may allow writing but no listing
        for name in filter(_is_draft, os.listdir(folder)):
            with contextlib.suppress(OSError):
                if _is_abandoned(folder / name):
                    (folder / name).unlink()
    _next_search.clear()
    _next_search[folder] = start + (time.monotonic() - start) / _SHARE_OF_TIME


def _is_abandoned(draft: Path) -> bool:
    found = draft.lstat()
    if time.time() - found.st_mtime > _LONGEST_PAUSE:
        return True
    # A save takes its lock before it writes, so an empty draft may be about to get one.
    if not found.st_size or not draft.name.startswith(f".jaxreg-{_HOST}"):
        return False
    with open(draft, "r+b") as file:
        return _lock(file)
