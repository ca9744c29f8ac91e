"""Digests that tell one study from another, also across processes, and the files of a study."""

import hashlib
import os
import re
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxreg.io import load, save

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# Their Python objects are rules for transforming a program, which say nothing of what it computes.
_WITH_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call")


class Fingerprint(NamedTuple):
    digest: str
    complete: bool  # False if the program also runs Python code, which no digest can see into


# JAX keeps a jitted function's trace, so the thousands of steps in a fit are read only once.
_known: weakref.WeakKeyDictionary[Any, Fingerprint] = weakref.WeakKeyDictionary()


def of_arrays(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        values = np.asarray(array, order="C")
        digest.update(f"{values.dtype}{values.shape}".encode())
        digest.update(values.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def of_program(jaxpr: Any) -> Fingerprint:
    """Of the steps, but not of the values of the arrays that they close over."""
    numbers: dict[Any, int] = {}

    def variable(var: Any) -> Fingerprint:
        name = of_arrays([var.val]) if isinstance(var, Literal) else None
        return Fingerprint(f"{name or numbers.setdefault(var, len(numbers))}:{var.aval}", True)

    parts = list(map(variable, [*jaxpr.constvars, *jaxpr.invars]))
    for step in jaxpr.eqns:
        name = step.primitive.name
        parts += [Fingerprint(name, "callback" not in name), *map(variable, step.invars)]
        # Python objects hide nothing if they come with their trace, or are JAX's own generators.
        explained = name.startswith("random_") or any(map(_is_program, step.params.values()))
        for option, value in sorted(step.params.items()):
            if name not in _WITH_RULES or _is_program(value):
                digest, complete = _of_option(value)
                complete |= explained and not _is_program(value)
                parts.append(Fingerprint(f"{option}={digest}", complete))
        parts += map(variable, step.outvars)
    return _combine([*parts, Fingerprint("->", True), *map(variable, jaxpr.outvars)])


def _is_program(value: Any) -> bool:
    return isinstance(value, Jaxpr | ClosedJaxpr)


def _of_option(value: Any) -> Fingerprint:
    if _is_program(value):
        if value not in _known:
            constants = Fingerprint(of_arrays(getattr(value, "consts", [])), True)
            _known[value] = _combine([of_program(getattr(value, "jaxpr", value)), constants])
        return _known[value]
    if isinstance(value, tuple | list):
        return _combine(list(map(_of_option, value)))
    if isinstance(value, np.ndarray | jax.Array):
        return Fingerprint(of_arrays([value]), True)
    text, addresses = _ADDRESS.subn("", repr(value))
    return Fingerprint(text, not addresses)


def _combine(parts: list[Fingerprint]) -> Fingerprint:
    text = "\n".join(part.digest for part in parts)
    return Fingerprint(hashlib.sha256(text.encode()).hexdigest(), all(p.complete for p in parts))


class Checkpoint:
    """Each file records the program, the shared arrays and its own members' inputs, as digests."""

    def __init__(
        self, folder: str | os.PathLike[str], program: str, shared: list[Any], batch: list[Any]
    ) -> None:
        self._folder, self._batch = Path(folder).expanduser(), batch
        self._program, self._shared = program, of_arrays(shared)
        if self._folder.is_file():
            raise NotADirectoryError(f"checkpoint must name a folder, but {folder} is a file.")
        self._folder.mkdir(parents=True, exist_ok=True)

    def _inputs(self, start: int, stop: int) -> str:
        return of_arrays(x[start:stop] for x in self._batch)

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
