"""What an expression evaluates to: numbers, with NaN for missing; a factor; or a matrix."""

import collections
import dataclasses
import numbers
import unicodedata
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from jaxreg.formula.syntax import normalised

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))


@dataclasses.dataclass(frozen=True)
class Factor:
    codes: np.ndarray  # (n,) positions in `levels`; -1 where missing
    levels: tuple[Any, ...]
    # Text and truth values become factors without being asked to, and the latter are numbers too.
    origin: Literal["text", "logical", "declared"] = "declared"
    contrast: str = "treatment"

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Factor":
        return dataclasses.replace(self, codes=self.codes[rows])

    def copy(self) -> "Factor":
        return dataclasses.replace(self, codes=self.codes.copy())

    @property
    def labels(self) -> list[str]:
        return [label_of(level) for level in self.levels]

    def by_level(self, values: Any, missing: Any, dtype: Any = None) -> np.ndarray:
        """(n,) for each row, its level's entry of `values`."""
        return np.array([*values, missing], dtype)[self.codes]

    def recoded(self, levels: Any) -> "Factor":
        """With these levels, matched by `key_of`. Rows at any other become missing."""
        place = {key_of(level): k for k, level in enumerate(levels)}
        codes = self.by_level([place.get(key_of(x), -1) for x in self.levels], -1, np.intp)
        return dataclasses.replace(self, codes=codes, levels=tuple(levels))

    def merged(self) -> "Factor":
        """With one level for those that differ only by spaces, spelt without the spare ones."""
        keys = list(map(key_of, self.levels))
        counts = collections.Counter(keys)
        if len(counts) == len(keys):
            return self
        levels = {
            key: x if counts[key] == 1 else key for key, x in zip(keys, self.levels, strict=True)
        }
        return self.recoded(list(levels.values()))

    def used(self) -> "Factor":
        """Without the levels that no row has."""
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        return self.recoded([x for x, count in zip(self.levels, counts, strict=True) if count])

    def others(self, levels: Any) -> list[str]:
        """The labels that occur here and are not among `levels`."""
        known = set(map(key_of, levels))
        return [label for label in self.used().labels if key_of(label) not in known]


@dataclasses.dataclass(frozen=True)
class Matrix:
    values: np.ndarray  # (n, m)
    suffixes: tuple[str, ...]  # of the columns' names

    @staticmethod
    def numbered(values: Any) -> "Matrix":
        values = np.asarray(values, float)
        return Matrix(values, tuple(str(k + 1) for k in range(values.shape[1])))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Matrix":
        return Matrix(self.values[rows], self.suffixes)

    def copy(self) -> "Matrix":
        return Matrix(self.values.copy(), self.suffixes)


Value: TypeAlias = np.ndarray | Factor | Matrix


def label_of(level: Any) -> str:
    """A level as R spells it, so that 4 and 4.0 are one level."""
    if isinstance(level, bool | np.bool_):
        return "TRUE" if level else "FALSE"
    if isinstance(level, float | np.floating):
        number = float(level)
        return str(int(number)) if number.is_integer() and abs(number) < 2**53 else str(level)
    return normalised(str(level))


def key_of(level: Any) -> str:
    """What tells levels apart: the label, without spare spaces or marks that do not show."""
    label = label_of(level)
    return " ".join((label if label.isascii() else label.translate(_INVISIBLE)).split())


def listed(items: Any, most: int = 8) -> str:
    """For messages."""
    items = list(items)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + more


def _collated(text: str) -> tuple[str, str]:
    """R sorts levels as a dictionary does, so "no" comes before "Yes"."""
    letters = unicodedata.normalize("NFD", text.casefold())
    return "".join(c for c in letters if not unicodedata.combining(c)), text.swapcase()


def text_factor(codes: np.ndarray, distinct: Any) -> Factor:
    unsorted = Factor(codes, tuple(distinct), "text").merged()
    return unsorted.recoded(sorted(unsorted.labels, key=_collated))


def logical(truth: Any, missing: Any = False) -> Factor:
    return Factor(np.where(missing, -1, np.asarray(truth, np.intp)), (False, True), "logical")


def as_value(raw: Any, what: str) -> Value:
    """From a column of pandas, or anything that NumPy reads."""
    if isinstance(raw, Factor | Matrix):
        return raw
    if type(raw) is np.ndarray and raw.dtype == float and raw.ndim == 1:
        return raw
    dtype = getattr(raw, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        codes = np.asarray(pd.Categorical(raw).codes, np.intp)
        return Factor(codes, tuple(dtype.categories)).merged()
    if hasattr(getattr(dtype, "pyarrow_dtype", None), "index_type"):
        return _from_dictionary(pd.array(raw))
    if isinstance(dtype, pd.api.extensions.ExtensionDtype):
        if dtype.kind in "iuf":
            return raw.to_numpy(float, na_value=np.nan)
        array = raw.array if isinstance(raw, pd.Series) else raw
    else:
        # NumPy would turn a list of text and NaN into text alone.
        array = np.asarray(raw, object if isinstance(raw, list | tuple) else None)
        if array.ndim == 2:
            return Matrix.numbered(array) if array.shape[1] > 1 else as_value(array[:, 0], what)
        if array.ndim != 1:
            raise ValueError(f"{what} must have one value per row, not shape {array.shape}.")
        if array.dtype.kind in "iuf":
            masked = isinstance(raw, np.ma.MaskedArray)
            return raw.astype(float).filled(np.nan) if masked else array.astype(float, copy=False)
        if array.dtype.kind == "b":
            return logical(array)
    return _from_objects(array, what)


def _from_dictionary(array: Any) -> Factor:
    """Arrow's categories. Unless they are ordered, their order is an accident of the encoding."""
    categories = pd.Categorical(array.__arrow_array__().to_pandas())
    found = Factor(categories.codes.astype(np.intp), tuple(categories.categories)).merged()
    if categories.ordered:
        return found
    is_text = any(isinstance(level, str) for level in found.levels)
    return found.recoded(sorted(found.levels, key=_collated if is_text else None))


def _from_objects(array: Any, what: str) -> Value:
    codes, distinct = pd.factorize(array)
    found = Factor(codes, tuple(np.asarray(distinct, object)))
    if found.levels and all(isinstance(x, bool | np.bool_) for x in found.levels):
        return logical(found.by_level(found.levels, False), codes < 0)
    is_real = [isinstance(x, numbers.Number) and not isinstance(x, complex) for x in found.levels]
    if array.dtype.kind not in "mM" and all(is_real):
        return found.by_level(found.levels, np.nan, float)
    if any(isinstance(x, str) for x in found.levels):
        return text_factor(codes, found.levels)
    kind = type(found.levels[0]).__name__ if array.dtype.kind not in "mM" else "dates or times"
    raise TypeError(
        f"{what} holds {kind}, which a model cannot use. Convert it to numbers or to text."
    )


def as_numbers(value: Any, what: str = "it") -> Any:
    """For arithmetic, in which TRUE is 1."""
    if isinstance(value, Matrix):
        return value.values
    if isinstance(value, Factor) and value.origin == "logical":
        return value.by_level(value.levels, np.nan, float)
    if isinstance(value, Factor | str):
        shown = listed(value.used().labels if isinstance(value, Factor) else [value], 4)
        raise ValueError(f"{what} must hold numbers, but has text or levels: {shown}.")
    return np.asarray(value, float)


def as_factor(value: Value) -> Factor:
    if isinstance(value, Factor):
        return value
    if isinstance(value, Matrix):
        raise ValueError("A matrix cannot be a factor.")
    codes, distinct = pd.factorize(value, sort=True)
    if (np.abs(distinct[np.isfinite(distinct)]) >= 2**53).any():
        raise ValueError("Numbers of 16 digits or more cannot serve as labels. Make them text.")
    return Factor(codes, tuple(int(x) if x.is_integer() else x for x in distinct.tolist()))


def is_missing(value: Value) -> np.ndarray:
    if isinstance(value, Factor):
        return value.codes < 0
    return np.isnan(value.values).any(1) if isinstance(value, Matrix) else np.isnan(value)
