"""`save` and `load`: the .npz file around a description and its arrays."""

import contextlib
import hashlib
import json
import os
import platform
import re
import secrets
import shutil
import sys
import time
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxreg.io.catalogue import Mismatch
from jaxreg.io.description import MANIFEST, VERSION, Reader, Writer

if sys.platform != "win32":
    import fcntl

# Locks may not reach other machines that share the folder, so a draft says whose it is.
_HOST = hashlib.sha256(platform.node().encode()).hexdigest()[:8]
_is_draft = re.compile(r"\.jaxreg-[0-9a-f]{16}\.tmp").fullmatch
_LONGEST_PAUSE = 24 * 3600  # seconds without a write, after which any save has surely died
_SHARE_OF_TIME = 0.01  # that goes on listing a folder, however many files it holds
_next_search: dict[Path, float] = {}


def save(path: str | os.PathLike[str], result: Any) -> None:
    """Write `result` to one .npz file, at exactly `path`.

    Args:
        path: Holds either what it held before or all of `result`, whatever goes wrong.
        result: Any result, batch of results or model from a formula; or dicts, lists, tuples and
            dataclasses of those, arrays, numbers and text. Of your own functions and classes, only
            the names are stored. A model is stored with the rows that it was fitted to.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Call save(path, result): path cannot be a {type(path).__name__}.")
    writer = Writer()
    description = writer.describe(result)
    manifest = {"format": "jaxreg", "version": writer.version, "result": description}
    members = {MANIFEST: np.array(json.dumps(manifest).encode())} | writer.arrays
    # np.savez takes the names as keywords, so it has no room for one called "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str], *, custom: Mapping[str, Any] | None = None) -> Any:
    """Read what `save` wrote. Nothing that the file names is imported or run.

    That holds later too: a model's formula can call only the functions that jaxreg has for
    formulas, a fixed list of NumPy's, and those in `custom`.

    Args:
        path: A damaged file, or one from a newer jaxreg, raises a ValueError.
        custom: Your own functions and classes in the result, by name. Each one left out becomes a
            `StandIn`, which keeps its numbers and says what to pass if its code is needed.

    Returns:
        The result, bit for bit. With x64 off, one that has 64-bit numbers comes as NumPy arrays.
    """
    custom = custom or {}
    with open(Path(path).expanduser(), "rb") as file, _reading(path):
        archive = zipfile.ZipFile(file)
        if f"{MANIFEST}.npy" not in archive.namelist():
            raise ValueError("it has no manifest")
        manifest = json.loads(_read_array(archive, f"{MANIFEST}.npy").item())
        if manifest["format"] != "jaxreg" or manifest["version"] < 1:
            raise ValueError("its manifest is of another kind")
        if manifest["version"] > VERSION:
            raise Mismatch(
                f"is in format {manifest['version']}, and this jaxreg reads formats up to "
                f"{VERSION}. Upgrade jaxreg."
            )
        arrays = {n.removesuffix(".npy"): _read_array(archive, n) for n in archive.namelist()}
        reader = Reader(arrays, custom)
        result = reader.build(manifest["result"])
        # Extra names are harmless, unless they look like misspellings of the missing ones.
        unused, missing = custom.keys() - reader.custom_names, reader.custom_names - custom.keys()
        if unused and missing:
            raise Mismatch(f"names {sorted(missing)}, but custom has {sorted(unused)}.")
    return result


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # reaching the end also verifies the checksum
            raise ValueError(f"{name} is longer than its header says")
    return array


@contextlib.contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except Mismatch as error:
        raise ValueError(f"{path} {error}") from None
    except (MemoryError, ImportError):  # the latter names the extra that a model needs
        raise
    except Exception as error:  # zipfile, NumPy and json raise a dozen types on damaged bytes
        raise ValueError(
            f"{path} is damaged, or was not written by jaxreg.save: {error}."
        ) from error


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
