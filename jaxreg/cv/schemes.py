"""Ways to split rows into training and held-out sets."""

import abc
import dataclasses
import heapq
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg.cv.splits import Splits

MAX_SPLITS = 100_000  # for leave-q-out, whose splits multiply so quickly
_MOST_BLOCKS = 32  # each block keeps a p-by-p matrix


class Scheme(abc.ABC):
    """A rule for splitting rows. Schemes that shuffle use `key`, or a fixed shuffle without one."""

    @abc.abstractmethod
    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        """The splits of n rows, in the form that the fitting code takes."""

    def indices(
        self, n: int, key: Array | None = None, classes: ArrayLike | None = None
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """The training rows and the held-out rows of each split, as cross-validation uses them.

        Args:
            n: The number of rows.
            key: A JAX random key for the shuffle.
            classes: (n,) each row's class or event, for the families whose folds are stratified.
        """
        splits = self.layout(n, key, None if classes is None else np.asarray(classes))
        order, pairs = np.asarray(splits.order), []
        for split, (start, stop) in enumerate(np.asarray(splits.test)):
            if splits.train is None:
                train = np.setdiff1d(np.arange(n), order[start:stop])
            else:
                train = np.sort(order[slice(*splits.train[split])])
            pairs.append((train, np.sort(order[start:stop])))
        return pairs


def splits_of(
    order: Any, test: Any, *, typical: int, train: Any = None, edges: Any = None, **given: Any
) -> Splits:
    def integers(values: Any) -> Any:
        return None if values is None else values.astype(np.int32)

    fields: dict[str, Any] = {
        "count": np.int32(len(test)),
        "valid": np.True_,
        "held_out": (0, len(order)),
    }
    ranges = {"order": order, "test": test, "train": train, "edges": edges}
    fields |= {name: integers(values) for name, values in ranges.items()}
    # Labels give ranges of any length. Rounding it up keeps new labels from recompiling.
    longest = len(order) if inputs.is_traced(test) else int(np.diff(test).max())
    largest = typical if longest <= typical else min(1 << (longest - 1).bit_length(), len(order))
    return Splits(typical=int(typical), largest=int(largest), **(fields | given))


def _runs(edges: Any) -> Any:
    return (jnp if inputs.is_traced(edges) else np).stack([edges[:-1], edges[1:]], axis=1)


def partition_of(order: Any, edges: np.ndarray, typical: int) -> Splits:
    """Hold out each run of `order` in turn."""
    few = len(edges) - 1 <= _MOST_BLOCKS
    return splits_of(order, _runs(edges), edges=edges if few else None, typical=typical)


def random_key(key: Any) -> Array:
    """Without a key, the draws are the same in every call."""
    if key is None:
        return jax.random.key(0)
    if isinstance(key, Array | np.ndarray) and key.dtype == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(jnp.asarray(key))
    if not isinstance(key, Array) or not jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.ndim:
        raise TypeError(f"key must be a JAX random key such as jax.random.key(0), not {key!r}.")
    return key


def _shuffles(n: int, repeats: int, key: Array | None) -> Any:
    """`repeats` permutations of the rows, end to end."""
    if key is None:
        # NumPy guarantees this generator's stream, so the default folds never change.
        generator = np.random.RandomState(0)
        return np.concatenate([generator.permutation(n) for _ in range(repeats)])
    key = random_key(key)
    rows = np.broadcast_to(np.arange(n, dtype=np.int32), (repeats, n))
    return jax.random.permutation(key, rows, axis=1, independent=True).ravel()


def _even_edges(n: int, k: int) -> np.ndarray:
    if k > n:
        raise ValueError(f"folds asks for {k} folds, but X has only {n} rows.")
    return np.append(0, np.bincount(np.arange(n) % k).cumsum())


def _stratified(order: Any, classes: Any, deal: np.ndarray) -> Any:
    """Sort each shuffle in `order` by class, then take its rows in the sequence `deal`."""
    if classes is None:
        return order
    xp: Any = jnp if inputs.is_traced(order) or inputs.is_traced(classes) else np
    shuffles = xp.asarray(order).reshape(-1, len(deal))
    by_class = xp.argsort(xp.asarray(classes)[shuffles], axis=1, stable=True)
    return xp.take_along_axis(shuffles, by_class[:, deal], axis=1).ravel()


@dataclasses.dataclass(frozen=True)
class KFold(Scheme):
    """Shuffled folds of equal size.

    Args:
        k: The number of folds.
        repeats: How many times they are drawn afresh.
        stratify: Whether to spread classes or events evenly over them.
    """

    k: int = 10
    repeats: int = 1
    stratify: bool = True

    def __post_init__(self) -> None:
        inputs.count("The number of folds", self.k, minimum=2)
        inputs.count("repeats", self.repeats)

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        edges, typical = _even_edges(n, self.k), -(-n // self.k)
        deal = np.argsort(np.arange(n) % self.k, kind="stable")
        order = _stratified(
            _shuffles(n, self.repeats, key), classes if self.stratify else None, deal
        )
        if self.repeats == 1:
            return partition_of(order, edges, typical)
        test = np.concatenate([_runs(edges) + n * repeat for repeat in range(self.repeats)])
        return splits_of(order, test, typical=typical)


@dataclasses.dataclass(frozen=True)
class HoldOut(Scheme):
    """One random split.

    Args:
        fraction: The share of the rows to hold out.
        stratify: Whether to hold out that share of each class or event.
    """

    fraction: float = 0.25
    stratify: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.fraction < 1:
            raise ValueError(f"fraction must lie strictly between 0 and 1, not {self.fraction}.")

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        size = round(n * self.fraction)
        if not 0 < size < n:
            raise ValueError(
                f"folds holds out {self.fraction} of {n} rows, leaving one side empty."
            )
        held = (2 * np.arange(size) + 1) * n // (2 * size)
        deal = np.append(held, np.setdiff1d(np.arange(n), held))
        order = _stratified(_shuffles(n, 1, key), classes if self.stratify else None, deal)
        edges = np.array([0, size, n])
        return splits_of(order, _runs(edges)[:1], edges=edges, typical=size, held_out=(0, size))


@dataclasses.dataclass(frozen=True)
class LeaveOneOut(Scheme):
    """Hold out each row in turn. Ridge does so in closed form; see `ridge_cv`."""

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        return partition_of(np.arange(n), _even_edges(n, max(n, 2)), typical=1)


@dataclasses.dataclass(frozen=True)
class LeaveQOut(Scheme):
    """Hold out every set of q rows in turn.

    Args:
        q: The size of the sets.
        draws: Take only so many sets, at random.
    """

    q: int
    draws: int | None = None

    def __post_init__(self) -> None:
        inputs.count("q", self.q)
        if self.draws is not None:
            inputs.count("draws", self.draws)

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        q = self.q
        if q >= n:
            raise ValueError(f"folds leaves out {q} rows, but X has only {n}.")
        # Past 20 the count is over the limit anyway, and slow to compute.
        count = self.draws or math.comb(n, min(q, n - q, 20))
        if count > MAX_SPLITS:
            raise ValueError(
                f"folds leaves out {q} of {n} rows in more than the limit of {MAX_SPLITS:,} ways. "
                f"Sample some with LeaveQOut({q}, draws=1000)."
            )
        if self.draws is None:
            order = np.array(list(itertools.combinations(range(n), q)))
        elif key is None:
            generator = np.random.RandomState(0)
            order = np.array([generator.permutation(n)[:q].copy() for _ in range(count)])
        else:
            order = jax.lax.map(lambda key: _shuffles(n, 1, key)[:q], jax.random.split(key, count))
        return splits_of(order.ravel(), _runs(np.arange(count + 1) * q), typical=q)


@dataclasses.dataclass(frozen=True, eq=False)
class Labels(Scheme):
    """Folds of your own. Passing the labels as `folds` means the same.

    Args:
        labels: (n,) rows with the same label form a fold.
    """

    labels: ArrayLike

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        if inputs.is_traced(self.labels):
            return _traced_partition(inputs.vector("folds", self.labels, n, "row"))
        values, codes = inputs.labels("folds", self.labels, n)
        if values.dtype.kind in "if" and (bad := (values < 0) | (values % 1 != 0)).any():
            raise ValueError(f"folds must be whole numbers from 0, but one is {values[bad][0]}.")
        if len(values) < 2:
            raise ValueError("folds must hold at least two different labels.")
        edges = np.append(0, np.bincount(codes).cumsum())
        return partition_of(np.argsort(codes, kind="stable"), edges, typical_size(edges))


def typical_size(edges: np.ndarray) -> int:
    """A size that covers the folds, in steps coarse enough that new labels rarely recompile."""
    even = -(-edges[-1] // (len(edges) - 1))
    fits = [size for size in (even, 9 * even // 8 + 1) if size >= np.diff(edges).max()]
    return fits[0] if fits else 3 * even // 2 + 1


def _traced_partition(labels: Array) -> Splits:
    """The number of folds is unknown while tracing, so there is room for one per row."""
    n, order = len(labels), jnp.argsort(labels)
    begins = jnp.append(True, labels[order][1:] != labels[order][:-1])
    (edges,) = jnp.nonzero(begins, size=n + 1, fill_value=n)
    valid = ((labels >= 0) & (labels % 1 == 0)).all()
    count = begins.sum(dtype=jnp.int32)
    return splits_of(order, _runs(edges), typical=-(-n // 10), count=count, valid=valid)


@dataclasses.dataclass(frozen=True, eq=False)
class GroupKFold(Scheme):
    """Folds of like size that never split a group.

    Args:
        groups: (n,) a label of any type for each row.
        k: The number of folds.
    """

    groups: ArrayLike
    k: int = 10

    def __post_init__(self) -> None:
        inputs.count("The number of folds", self.k, minimum=2)

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        values, codes = inputs.labels("groups", self.groups, n)
        if len(values) < self.k:
            raise ValueError(f"folds asks for {self.k} folds of only {len(values)} groups.")
        # From the largest down, each group joins the smallest fold; equal groups in random order.
        sizes = np.bincount(codes)
        loads, fold_by_rank = [(0, fold) for fold in range(self.k)], []
        for size in np.sort(sizes)[::-1]:
            load, fold = loads[0]
            heapq.heapreplace(loads, (load + int(size), fold))
            fold_by_rank.append(fold)
        shuffle = _shuffles(len(values), 1, key)
        xp: Any = jnp if inputs.is_traced(shuffle) else np
        shuffle = xp.asarray(shuffle)
        by_size = shuffle[xp.argsort(-xp.asarray(sizes)[shuffle], stable=True)]
        labels = xp.asarray(fold_by_rank)[xp.argsort(by_size)][codes]
        edges = np.cumsum([0] + [load for load, _ in sorted(loads, key=lambda pair: pair[1])])
        return partition_of(xp.argsort(labels, stable=True), edges, typical_size(edges))


@dataclasses.dataclass(frozen=True)
class ForwardInTime(Scheme):
    """For rows in time order: cut them into k + 1 spans, and predict each later one from its past.

    Args:
        k: The number of spans that are held out.
        gap: The rows to skip before each of them.
        window: The most rows to train on; by default all of the past.
    """

    k: int = 5
    gap: int = 0
    window: int | None = None

    def __post_init__(self) -> None:
        inputs.count("The number of folds", self.k)
        inputs.count("gap", self.gap, minimum=0)
        if self.window is not None:
            inputs.count("window", self.window)

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        size = n // (self.k + 1)
        first = n - self.k * size
        if size == 0 or first <= self.gap:
            raise ValueError(f"folds is {self}, which needs more than the {n} rows of X.")
        test = _runs(np.arange(first, n + 1, size))
        stop = test[:, 0] - self.gap
        train = np.stack([np.maximum(stop - (self.window or n), 0), stop], axis=1)
        edges = np.unique([0, *test.ravel(), *train.ravel()])
        few = len(edges) - 1 <= _MOST_BLOCKS
        return splits_of(
            np.arange(n),
            test,
            train=train,
            edges=edges if few else None,
            typical=size,
            held_out=(first, n),
        )


def as_scheme(folds: int | ArrayLike | Scheme) -> Scheme:
    if isinstance(folds, Scheme):
        return folds
    if inputs.is_traced(folds) and np.ndim(folds) == 0:
        raise TypeError("A count of folds sets a shape, so it must be static under jit and vmap.")
    if np.ndim(folds) > 0:
        return Labels(folds)
    try:
        return KFold(inputs.count("folds", folds, minimum=2))
    except TypeError:
        raise TypeError(
            "folds must be a count, one label per row, or one of jaxreg's schemes such as "
            f"jaxreg.KFold(5), not {folds!r}."
        ) from None
