"""`save` and `load`: the .npz file around a description and its arrays."""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxreg.io.catalogue import Mismatch
from jaxreg.io.decoding import Decoder
from jaxreg.io.encoding import MANIFEST, VERSION, Encoder
from jaxreg.io.replacing import replacing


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
    encoder = Encoder()
    description = encoder.describe(result)
    manifest = {"format": "jaxreg", "version": encoder.version, "result": description}
    members = {MANIFEST: np.array(json.dumps(manifest).encode())} | encoder.arrays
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
        decoder = Decoder(arrays, custom)
        result = decoder.build(manifest["result"])
        # Extra names are harmless, unless they look like misspellings of the missing ones.
        unused, missing = custom.keys() - decoder.custom_names, decoder.custom_names - custom.keys()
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
