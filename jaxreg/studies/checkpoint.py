"""A folder with one file for each finished chunk of a study."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxreg.io import load, save
from jaxreg.studies import fingerprint
from jaxreg.studies.member import Member


class Checkpoint:
    """Each file records the program, the shared arrays and its own members' inputs, as digests."""

    def __init__(
        self, folder: str | os.PathLike[str], member: Member, shared: list[Any], batch: list[Any]
    ) -> None:
        self._folder, self._batch = Path(folder).expanduser(), batch
        self._program, self._shared = member.fingerprint.digest, fingerprint.of_arrays(shared)
        if self._folder.is_file():
            raise NotADirectoryError(f"checkpoint must name a folder, but {folder} is a file.")
        self._folder.mkdir(parents=True, exist_ok=True)

    def _inputs(self, start: int, stop: int) -> str:
        return fingerprint.of_arrays(x[start:stop] for x in self._batch)

    def write(self, start: int, stop: int, results: list[np.ndarray]) -> None:
        record = {
            "program": self._program,
            "shared": self._shared,
            "inputs": self._inputs(start, stop),
            "span": (start, stop),
            "results": results,
        }
        # With the digests in the name, two studies started at once cannot overwrite each other.
        tag = "".join(str(record[name])[:4] for name in ("program", "shared", "inputs"))
        save(self._folder / f"members-{start:09}-{stop:09}-{tag}.npz", record)

    def read(self) -> Iterator[tuple[int, int, list[np.ndarray]]]:
        for path in sorted(self._folder.glob("members-*-*-*.npz")):
            try:
                record = load(path)
            except ValueError as error:
                raise ValueError(f"{error} Delete it to compute its members again.") from None
            if difference := self._difference(record):
                raise ValueError(
                    f"The checkpoint {self._folder} is of a different study: {difference}. "
                    "Give this study another folder, or delete that one to start afresh."
                )
            yield *record["span"], record["results"]

    def _difference(self, record: dict[str, Any]) -> str | None:
        start, stop = record["span"]
        if record["program"] != self._program:
            return (
                "the function, its options, the shapes or the precision have changed, or the "
                "version of jaxreg or JAX, or the kind of device"
            )
        if record["shared"] != self._shared:
            return "the key, a shared argument or an array that the function uses has changed"
        if stop > len(self._batch[0]):
            return f"it has at least {stop:,} members, and this one has {len(self._batch[0]):,}"
        if record["inputs"] != self._inputs(start, stop):
            return f"the inputs of a member from {start:,} to {stop - 1:,} have changed"
        return None
