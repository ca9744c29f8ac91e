"""`moments` and `moments_of_chunks`: one pass over rows, in blocks of a fixed shape."""

import functools
import itertools
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._core import control, inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.entry import follows_data
from jaxreg._core.inputs import ArrayLike, aligned_empty
from jaxreg._core.precision import in_float64, needs_float64
from jaxreg._core.program import Program, is_plain_call
from jaxreg._core.status import raise_if_bad
from jaxreg.inference.arguments import responses
from jaxreg.paths.api import fit_path
from jaxreg.streaming.result import Moments
from jaxreg.streaming.sums import RULES, Block, of_block

Columns = dict[str, Any]  # some rows of "X", "y" and perhaps "weights", "offset" and "folds"

_NAMES = ("X", "y", "weights", "offset", "folds")
_MOST_FOLDS = 1000  # each keeps a p-by-p matrix
_LONGEST_RUN = 64  # blocks; longer running sums would lose digits in float32
_OF_BLOCK = Program(of_block)


@with_args_of(fit_path)
def moments(
    X: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    folds: int | ArrayLike | None = 10,
) -> Moments:
    """Read the rows once, in memory that does not grow with their number.

    Args:
        X: (n, p) predictors of any length: a memory map, or whatever else can be sliced by rows.
        y: (n,) response, or (n, m) for several.
        folds: For cross-validation: a count, a label from 0 for each row, or None for no folds.
            With a count k, each k consecutive rows go to different folds, from a random start.

    Returns:
        `Moments`, whose methods fit. A bad value raises, or under `jit` and `vmap` sets `status`.
    """
    given: Columns = {"X": X, "y": y, "weights": weights, "offset": offset}
    if np.ndim(folds):  # type: ignore[arg-type]
        if inputs.is_traced(folds):
            raise TypeError("folds must be concrete, not traced by jit or vmap.")
        given["folds"], folds = folds, max(int(np.nanmax(inputs.numbers("folds", folds))) + 1, 1)
    n_folds, given = _n_folds(folds), _sliceable(given)
    if is_plain_call(given):
        return _total([given], n_folds)
    if any(map(inputs.is_symbolic, given["X"].shape)):
        raise ValueError(
            "Under jax.export, moments needs an X of fixed shape. Pad it with rows of weight 0."
        )
    rows = _checked(given, 0, n_folds)
    dtype = inputs.float_dtype(rows["X"], rows["y"])
    order, edges = _by_fold(rows.pop("folds"), n_folds, len(rows["X"]))
    rows = {name: jnp.asarray(values, dtype) for name, values in rows.items()}
    block = Block(rows["X"], rows["y"], rows["weights"], rows.get("offset"), order, edges)
    return Moments(_OF_BLOCK(block))


def moments_of_chunks(chunks: Iterable[Any], *, folds: int | None = 10) -> Moments:
    """`moments` of the rows in `chunks`, which are read once and may differ in length.

    Args:
        chunks: Each is `(X, y)`, or a dict with "X", "y" and any of "weights", "offset" and
            "folds", which holds a label from 0 for each row. The first chunk sets the precision.
        folds: The number of folds. The result does not depend on where the chunks are cut.
    """

    def named(number: int, chunk: Any) -> Columns:
        if isinstance(chunk, tuple | list) and len(chunk) == 2:
            chunk = dict(zip(_NAMES, chunk, strict=False))
        if not isinstance(chunk, Mapping) or not {"X", "y"} <= chunk.keys() <= set(_NAMES):
            found = list(chunk) if isinstance(chunk, Mapping) else type(chunk).__name__
            raise TypeError(
                f"Chunk {number} must be (X, y), or a dict with 'X', 'y' and any of {_NAMES[2:]}, "
                f"not {found}."
            )
        if not is_plain_call(dict(chunk)):
            raise TypeError("Under jit and vmap, add up jaxreg.moments of each chunk instead.")
        return _sliceable(chunk)

    n_folds = _n_folds(folds)
    rest = (rows for rows in itertools.starmap(named, enumerate(chunks)) if rows["X"].shape[0])
    first = list(itertools.islice(rest, 1))
    is_double = first and follows_data() and needs_float64(first[0]["X"], first[0]["y"])
    # Only this iterator holds the first chunk, which is then freed like the others.
    every = itertools.chain(iter(first), rest)
    del first
    return (
        in_float64(lambda: _total(_with_x64_off(every), n_folds))
        if is_double
        else _total(every, n_folds)
    )


def _with_x64_off(chunks: Iterator[Columns]) -> Iterator[Columns]:
    """The caller's generator keeps the caller's setting, so that its JAX code does not change."""
    while True:
        with jax.enable_x64(False):
            chunk = next(chunks, None)
        if chunk is None:
            return
        yield chunk


def _n_folds(folds: Any) -> int:
    count = 1 if folds is None else inputs.count("folds", folds)
    if count > _MOST_FOLDS:
        raise ValueError(f"folds asks for {count:,} folds; moments have at most {_MOST_FOLDS:,}.")
    return count


def _sliceable(given: Mapping[str, Any]) -> Columns:
    """Arrays with one length, of which nothing has been read yet."""
    arrays = {
        name: value if hasattr(value, "shape") else inputs.numbers(name, value)
        for name, value in given.items()
        if value is not None
    }
    if len(shape := arrays["X"].shape) != 2:
        inputs.matrix("X", np.broadcast_to(0.0, shape))
    for name, value in arrays.items():
        if name == "offset" and not value.shape:
            xp: Any = jnp if inputs.is_traced(value) else np
            arrays[name] = xp.broadcast_to(value, arrays["y"].shape)
        elif tuple(value.shape[:1]) != (shape[0],):
            raise ValueError(f"{name} must have the {shape[0]:,} rows of X, not {value.shape}.")
    return arrays


def _checked(rows: Columns, start: int, n_folds: int) -> Columns:
    """The rows from number `start` on, with weights and folds filled in and y as a matrix."""
    X = inputs.matrix("X", rows["X"])
    n, y = len(X), responses(rows["y"], len(X))
    weights = inputs.vector("weights", rows.get("weights", np.ones(n)), n, "row")
    result = {"X": X, "y": y.reshape(n, -1), "weights": weights}
    if "offset" in rows:
        outputs = y.shape[1] if y.ndim == 2 else None
        result["offset"] = inputs.offset("offset", rows["offset"], n, outputs).reshape(n, -1)
    if "folds" not in rows:
        return result | {"folds": _dealt(start, n, n_folds)}
    labels = np.asarray(inputs.vector("folds", rows["folds"], n, "row"))
    if (bad := ~np.isin(labels, np.arange(n_folds))).any():
        raise ValueError(
            f"folds must be whole numbers from 0 to {n_folds - 1}, but "
            f"folds[{start + bad.argmax()}] is {labels[bad][0]}."
        )
    return result | {"folds": labels}


def _dealt(start: int, n: int, n_folds: int) -> np.ndarray:
    """Each round of rows starts at a hashed fold, so that no period in the data shows."""
    turn, seat = np.divmod(np.arange(start, start + n, dtype=np.uint64), n_folds)
    mixed = turn * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    return (seat + (mixed >> 32)) % n_folds


def _by_fold(labels: np.ndarray, n_folds: int, size: int) -> tuple[Any, Any]:
    labels = labels.astype(np.int16)
    order = np.pad(np.argsort(labels, kind="stable"), (0, size - len(labels)))
    edges = np.append(0, np.bincount(labels, minlength=n_folds).cumsum())
    return order.astype(np.int32), edges.astype(np.int32)


def _block_rows(p: int) -> int:
    """Enough that adding a block's p-by-p sums costs less than making them."""
    return min(max((2**21 if control.on_cpu() else 2**25) // p, 16 * p), 2**16, 2**28 // p)


def _blocks(chunks: Iterable[Columns], n_folds: int) -> Iterator[Block]:
    """The same rows, cut anew. All blocks have one shape, so one program serves any chunks."""
    start, filled, first, dtype, single = 0, 0, None, None, False
    room: Columns = {}

    def block() -> Block:
        for values in room.values():
            values[filled:] = 0
        order, edges = _by_fold(room["folds"][:filled], n_folds, len(room["X"]))
        return Block(room["X"], room["y"], room["weights"], room.get("offset"), order, edges)

    for chunk in chunks:
        (n, p), at = chunk["X"].shape, 0
        size = _block_rows(max(p, 1))
        while at < n:
            stop = min(at + size - filled, n)
            rows = _checked({name: x[at:stop] for name, x in chunk.items()}, start, n_folds)
            layout = {name: rows[name].shape[1:] for name in sorted(chunk)}
            if first is None or dtype is None:
                first, dtype = layout, inputs.float_dtype(rows["X"], rows["y"])
                # Later rows may hold whole numbers that are too large for float32.
                single = inputs.is_single(rows["X"], rows["y"])
                if single and needs_float64(chunk["X"], chunk["y"]):
                    single, dtype = False, jax.dtypes.canonicalize_dtype(np.float64)
            if layout != first:
                raise ValueError(f"The chunk at row {start:,} has {layout}; the first had {first}.")
            if single and not inputs.is_single(np.float32(0), rows["X"], rows["y"]):
                raise ValueError(
                    f"The chunk at row {start:,} needs float64, but the first set float32. "
                    "Give all chunks one dtype."
                )
            if not filled:  # fresh memory, as XLA may still be reading the last block
                room = {
                    name: aligned_empty((size, *x.shape[1:]), dtype) for name, x in rows.items()
                }
            with np.errstate(over="ignore"):  # what overflows is reported as infinite
                for name, values in rows.items():
                    room[name][filled : filled + stop - at] = values
            start, filled, at = start + stop - at, filled + stop - at, stop
            if filled == size:
                yield block()
                filled = 0
    if first is None:
        raise ValueError("There are no rows. A generator of chunks can be read only once.")
    if filled:
        yield block()


def _each_block(blocks: Iterable[Block]) -> Iterator[Moments]:
    """One block ahead, so that reading goes on while XLA works."""
    started = ((block, _OF_BLOCK(block)) for block in blocks)
    for number, (now, _) in enumerate(itertools.pairwise(itertools.chain(started, [None]))):
        assert now is not None
        block, sums = now
        if int(sums.status):
            _raise_for(sums.status, block, number * len(block.X))
        yield Moments(sums)


def _raise_for(status: Any, block: Block, start: int) -> None:
    arguments = vars(block) | {"y": block.Y}
    if block.Y.shape[1] == 1:
        arguments |= {k: arguments[k][:, 0] for k in ("y", "offset") if arguments[k] is not None}
    try:
        raise_if_bad(status, RULES, arguments)
    except ValueError as error:
        message = re.sub(r"(?<=\[)\d+", lambda row: str(start + int(row[0])), str(error), count=1)
        raise ValueError(message.replace("the first of", "the first of at least")) from None


def _total(chunks: Iterable[Columns], n_folds: int) -> Moments:
    parts = _each_block(_blocks(chunks, n_folds))
    runs = (sum(itertools.islice(parts, _LONGEST_RUN - 1), first) for first in parts)
    return functools.reduce(operator.add, runs)
