"""One view of pandas and polars data frames, of Arrow tables, and of dictionaries of columns."""

import difflib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.formula.syntax import Name, Node, normalised, parse
from jaxreg.formula.values import Factor, Value, as_value, listed, text_factor

_FEWEST_TOGETHER, _LONGEST_TOGETHER = 32, 5000


def _is_from(package: str, data: Any, *kinds: str) -> bool:
    """Without importing the package."""
    module = sys.modules.get(package)
    return module is not None and isinstance(data, tuple(getattr(module, x) for x in kinds))


def _is_polars(data: Any, kind: str) -> bool:
    return _is_from("polars", data, kind)


def _read(raw: Any, what: str) -> Value:
    if _is_from("pyarrow", raw, "Array", "ChunkedArray"):
        raw = pd.arrays.ArrowExtensionArray(raw)
    if not _is_polars(raw, "Series"):
        return as_value(raw, what)
    polars = sys.modules["polars"]
    if isinstance(raw.dtype, polars.Enum):
        levels = raw.dtype.categories.to_list()
    elif raw.dtype in (polars.String, polars.Categorical):
        levels = raw.drop_nulls().unique().to_list()
    else:
        return as_value(raw.to_numpy(), what)
    codes = raw.cast(polars.String).cast(polars.Enum(levels)).to_physical().cast(polars.Int64)
    found = Factor(codes.fill_null(-1).to_numpy(), tuple(levels))
    if isinstance(raw.dtype, polars.Enum):
        return found.merged()
    text = text_factor(found.codes, levels)
    return text if raw.dtype == polars.String else Factor(text.codes, text.levels)


class Frame:
    """Columns by name. Each is converted when it is first read."""

    def __init__(self, data: Any) -> None:
        self._data, self._values = data, dict[str, Value]()
        if isinstance(data, pd.Series):  # one row of a data frame
            data = data.to_dict()
        if isinstance(data, pd.DataFrame):
            keys, self.index = data.columns.tolist(), data.index
        elif _is_polars(data, "DataFrame"):
            keys, self.index = data.columns, pd.RangeIndex(len(data))
        elif _is_from("pyarrow", data, "Table", "RecordBatch"):
            keys, self.index = data.column_names, pd.RangeIndex(len(data))
        elif isinstance(data, Mapping) and data:
            keys, self.index = list(data), self._adopt(data)
        else:
            hint = " Call .collect() first." if _is_polars(data, "LazyFrame") else ""
            kind = "an empty dict" if isinstance(data, Mapping) else type(data).__name__
            raise TypeError(
                "data must be a pandas or polars DataFrame, a pyarrow Table or a dict of columns, "
                f"not {kind}.{hint}"
            )
        names = [normalised(str(key)) for key in keys]
        self._keys = dict(zip(names, keys, strict=True))
        repeats = len(self._keys) < len(names)
        self._repeated = set(pd.Index(names)[pd.Index(names).duplicated()]) if repeats else set()

    def _adopt(self, columns: Mapping[Any, Any]) -> pd.Index:
        """Take a dictionary as the data, with single values repeated. Returns its index."""
        sized = {key: x for key, x in columns.items() if not pd.api.types.is_scalar(x)}
        lengths = {key: len(x) for key, x in sized.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The columns of data differ in length: {listed(lengths.items())}.")
        n = max(lengths.values(), default=1)
        self._data = {key: sized.get(key, [x] * n) for key, x in columns.items()}
        indexes = [x.index for x in sized.values() if isinstance(x, pd.Series)]
        if not all(index.equals(indexes[0]) for index in indexes):
            raise ValueError("The Series in data have different indexes. Make a DataFrame of them.")
        return indexes[0] if indexes else pd.RangeIndex(n)

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    @property
    def names(self) -> list[str]:
        return list(self._keys)

    def __getitem__(self, name: str) -> Value:
        if name not in self._values:
            self.require(name)
            if name in self._repeated:
                raise ValueError(f"data has several columns named {name!r}.")
            self._values[name] = _read(self._data[self._keys[name]], f"Column {name!r}")
        return self._values[name]

    def read_together(self, names: list[str]) -> None:
        """Convert many short columns at once, where taking each from its frame is the main cost."""
        if len(names) < _FEWEST_TOGETHER or len(self) > _LONGEST_TOGETHER or self._repeated:
            return
        data, wanted = self._data, set(names)
        if isinstance(data, pd.DataFrame):
            plain = [isinstance(x, np.dtype) and x.kind in "iuf" for x in data.dtypes]
        elif _is_polars(data, "DataFrame"):
            plain = [x.is_float() or x.is_integer() for x in data.dtypes]
        else:
            return
        every = self.names
        if places := [k for k, name in enumerate(every) if plain[k] and name in wanted]:
            part = data.iloc[:, places] if isinstance(data, pd.DataFrame) else data[:, places]
            columns = np.ascontiguousarray(part.to_numpy().T, float)
            self._values.update(zip([every[k] for k in places], columns, strict=True))

    def require(self, name: str) -> None:
        if name not in self._keys:
            close = [x for x in self._keys if name.casefold() in x.casefold() and len(name) > 1]
            close = difflib.get_close_matches(name, self._keys, 3) or close
            hint = f"Is it {listed(close, 3)}?" if close else f"It has {listed(self._keys)}."
            raise ValueError(f"data has no column {name!r}. {hint}")

    def expression(self, argument: Any) -> Node | None:
        """The column or the expression that an argument names, if it is text."""
        if not isinstance(argument, str):
            return None
        return Name(normalised(argument)) if normalised(argument) in self else parse(argument)

    def aligned(self, values: Any, what: str) -> Value:
        """An argument with one value per row. Only pandas has labels to match rows by."""
        if isinstance(values, pd.Series) and not isinstance(self._data, pd.DataFrame):
            values = values.array
        return aligned(values, self.index, what)


def aligned(values: Any, index: pd.Index, what: str) -> Value:
    """A value for each row in `index`: by label from a Series, and otherwise by position."""
    if isinstance(values, pd.Series) and not values.index.equals(index):
        if not values.index.is_unique or not index.isin(values.index).all():
            raise ValueError(
                f"The index of {what} does not match that of data. To go by position, pass "
                f"{what}.to_numpy()."
            )
        values = values.reindex(index)
    value = _read(np.full(len(index), values) if np.isscalar(values) else values, what)
    if len(value) != len(index):
        raise ValueError(f"{what} has {len(value)} values, but data has {len(index)} rows.")
    return value
