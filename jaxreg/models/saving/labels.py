"""Levels, and the labels of rows, as values that a file can hold."""

import datetime
import functools
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.formula.values import label_of

_zones = functools.cache(zoneinfo.available_timezones)


def plain(value: Any) -> Any:
    """A function's state, with its label in place of a level such as an interval of pandas."""
    if isinstance(value, dict):
        return {key: plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, np.float64):  # each would otherwise be an array of the archive
        return float(value)
    is_level = type(value).__module__.partition(".")[0] in ("pandas", "decimal", "datetime")
    return label_of(value) if is_level and np.ndim(value) == 0 else value


def plain_levels(levels: Any) -> tuple[Any, ...] | None:
    """Levels are matched by label, so a label can stand for a level of any type."""
    return None if levels is None else tuple(map(_level, levels))


def _level(level: Any) -> Any:
    is_plain = isinstance(level, str | int | float | np.number | np.bool_)
    return level if is_plain else label_of(level)


def _row_label(label: Any) -> Any:
    if label is None or label is pd.NA or label is pd.NaT:
        return None
    return label if isinstance(label, datetime.date) else _level(label)


def describe_index(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.MultiIndex):
        return {"levels": [describe_index(index.get_level_values(k)) for k in range(index.nlevels)]}
    fields: dict[str, Any] = {"name": plain(index.name)}
    if isinstance(index, pd.RangeIndex):
        return fields | {"range": (index.start, index.stop, index.step)}
    if isinstance(index, pd.PeriodIndex):
        return fields | {"values": index.asi8, "period": index.freqstr}
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        offset = index.tz.utcoffset(None) or datetime.timedelta()
        zone = str(index.tz) if str(index.tz) in _zones() else offset.total_seconds()
        return fields | {"values": index.tz_convert(None).to_numpy(), "zone": zone}
    if (values := index.to_numpy()).dtype == object:
        values = np.fromiter(map(_row_label, values), object, len(values))
    return fields | {"values": values}


def restore_index(fields: dict[str, Any]) -> pd.Index:
    match fields:
        case {"levels": levels}:
            return pd.MultiIndex.from_arrays(list(map(restore_index, levels)))
        case {"range": (start, stop, step)}:
            index = pd.RangeIndex(start, stop, step)
        case {"values": values, "period": period}:
            index = pd.PeriodIndex.from_ordinals(values, freq=period)
        case {"values": values, "zone": zone}:
            index = pd.DatetimeIndex(values, tz=datetime.UTC).tz_convert(_zone(zone))
        case _:
            index = pd.Index(fields["values"])
    return index.rename(fields["name"])


def _zone(zone: str | float) -> datetime.tzinfo:
    """Looking a name up can import a module, so only known ones are. Others give UTC."""
    if isinstance(zone, str):
        return zoneinfo.ZoneInfo(zone) if zone in _zones() else datetime.UTC
    return datetime.timezone(datetime.timedelta(seconds=zone))
