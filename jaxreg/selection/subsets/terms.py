"""Columns that move together, terms that must be in, and terms that need others."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import total


@pytree
class Terms:
    """t terms over p columns. A model is a (t,) mask."""

    of_column: Array  # (p,)
    columns: Array | None  # (t, width) padded with -1; None if term j is column j
    forced: Array  # (t,)
    requires: Array | None  # (t, t) whether the row's term needs the column's, directly or not
    n_free: int = static()
    n_forced_columns: int = static()

    @property
    def width(self) -> int:
        return 1 if self.columns is None else self.columns.shape[1]

    def most_columns(self, size: int) -> int:
        """A limit on the columns of a model with `size` terms beyond the forced ones."""
        return min(self.n_forced_columns + size * self.width, len(self.of_column))

    def by_column(self, model: Array) -> Array:
        if self.columns is None:
            return model
        return jnp.take(model, self.of_column, axis=-1, mode="clip")

    def by_term(self, flags: Array) -> Array:
        """(t,) how many of each term's columns are flagged."""
        if self.columns is None:
            return flags.astype(jnp.int32)
        return total(jnp.take(flags, self.columns, mode="clip") & (self.columns >= 0))

    def lacking(self, model: Array) -> Array:
        """(t,) whether a term needs one that is not in `model`."""
        return jnp.zeros_like(model) if self.requires is None else total(self.requires & ~model) > 0

    def needed(self, model: Array) -> Array:
        """(t,) whether some term in `model` needs this one, or it is forced."""
        if self.requires is None:
            return self.forced
        return self.forced | (total(self.requires.T & model) > 0)


def _listed(name: str, value: Any) -> list[Any]:
    if any(map(inputs.is_traced, value if isinstance(value, list | tuple) else [value])):
        raise TypeError(f"{name} shapes the search, so it must be static under jit and vmap.")
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def make_terms(
    p: int, terms: Any, force: Any, requires: Mapping[Hashable, Iterable[Hashable]] | None
) -> Terms:
    labels = list(range(p)) if terms is None else _listed("terms", terms)
    if len(labels) != p:
        raise ValueError(f"terms must have a label for each of the {p} columns, not {len(labels)}.")
    numbers = {label: k for k, label in enumerate(dict.fromkeys(labels))}
    of_column, t = np.array([numbers[label] for label in labels], np.int32), len(numbers)

    def find(name: str, value: Any) -> list[int]:
        given = _listed(name, value)
        for label in given:
            if isinstance(label, bool | np.bool_) or label not in numbers:
                known = f"column numbers from 0 to {p - 1}" if terms is None else "labels in terms"
                raise ValueError(f"{name} must hold {known}, not {label!r}.")
        return [numbers[label] for label in given]

    forced, needs = np.zeros(t, bool), None
    given = [] if force is None else _listed("force", force)
    is_mask = len(given) == p and all(isinstance(x, bool | np.bool_) for x in given)
    forced[of_column[np.array(given)] if is_mask else find("force", given)] = True
    if requires:
        if not isinstance(requires, Mapping):
            raise TypeError("requires must be a dict from a term to the terms that it needs.")
        needs = np.zeros((t, t), bool)
        for term, others in requires.items():
            needs[find("requires", [term])[0], find("requires", others)] = True
        for k in np.flatnonzero(needs.any(0) & needs.any(1)):
            needs[needs[:, k]] |= needs[k]
        if needs.diagonal().any():
            raise ValueError(
                f"requires makes {list(numbers)[needs.diagonal().argmax()]!r} need itself."
            )
        forced |= needs[forced].any(0)
    if forced.all():
        raise ValueError("force puts every term in, which leaves nothing to choose.")

    columns, widths = None, np.bincount(of_column)
    if t < p:
        columns = np.full((t, widths.max()), -1, np.int32)
        columns[np.arange(widths.max()) < widths[:, None]] = np.argsort(of_column, kind="stable")
    arrays: dict[str, Any] = {"of_column": of_column, "columns": columns, "requires": needs}
    arrays["forced"] = forced
    return Terms(**arrays, n_free=int((~forced).sum()), n_forced_columns=int(widths[forced].sum()))
