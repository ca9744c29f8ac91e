"""A pytree as a description that JSON can hold and the arrays that it refers to, and back."""

import datetime
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg._core import registry
from jaxreg._core.inputs import is_traced
from jaxreg.io import catalogue
from jaxreg.io.catalogue import Mismatch, StandIn

MANIFEST = "manifest"
VERSION = 2  # the first that has models
# Types that NumPy's format lacks are stored as their bits.
EXTRA_DTYPES = {"bfloat16": np.dtype(jnp.bfloat16)}

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
}


class Writer:
    """`describe` a value, then read `arrays`. `where` lists the keys that lead to a value."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.version = 1  # the oldest format that can hold the values so far
        self._taken = {MANIFEST}
        self._own = {cls: name for name, cls in reversed(registry.classes().items())}
        self._custom: dict[str, Any] = {}

    def describe(self, value: Any, where: tuple[Any, ...] = ()) -> Any:
        if isinstance(value, jax.Array | np.ndarray | np.generic):
            return self._array(value, where)
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, datetime.date):
            kind = "datetime" if isinstance(value, datetime.datetime) else "date"
            return {kind: value.isoformat()}
        if isinstance(value, StandIn):
            name = self._custom_name(value._name, StandIn(value._name))
            if value._saved is None:
                return {"function": name}
            fields = self._fields(value._saved, where)
            return {"custom": name, "fields": fields, "static": list(value._static)}
        if isinstance(value, catalogue.Function):
            if isinstance(value.code, StandIn):
                return self.describe(value.code, where)
            return {"function": self._custom_name(value.name, value.code)}
        if catalogue.is_described(type(value)):
            kind, fields = catalogue.MODELS["describe"](value)
            self.version = VERSION
            return {"model": kind, "fields": self._fields(fields, where)}
        if registry.is_record(type(value)):
            return self._record(value, where)
        if isinstance(value, dict):
            pairs = value.items()
            return {"dict": [[self.describe(k), self.describe(v, (*where, k))] for k, v in pairs]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": self._items(value, where)}
        if callable(value):
            name = getattr(value, "__name__", "")
            field = str(where[-1]) if where else "function"
            return {"function": self._custom_name(name if name.isidentifier() else field, value)}
        raise TypeError(
            f"{_place(where)} is a {type(value).__name__}, which cannot be saved. Use arrays, "
            "numbers and text, in dicts, lists, tuples and dataclasses."
        )

    def _items(self, values: Any, where: tuple[Any, ...]) -> list[Any]:
        return [self.describe(value, (*where, k)) for k, value in enumerate(values)]

    def _fields(self, fields: dict[str, Any], where: tuple[Any, ...]) -> dict[str, Any]:
        return {name: self.describe(value, (*where, name)) for name, value in fields.items()}

    def _record(self, value: Any, where: tuple[Any, ...]) -> dict[str, Any]:
        cls = type(value)
        if hasattr(value, "n_features_in_"):  # its fields are only its parameters
            raise TypeError(
                f"{_place(where)} is a fitted estimator for scikit-learn. Use joblib or skops "
                "for it, or save a model from a formula."
            )
        names = registry.field_names(cls)
        fields = self._fields({name: getattr(value, name) for name in names}, where)
        if cls in self._own:
            return {"type": self._own[cls], "fields": fields}
        leaves, _ = jax.tree.flatten_with_path(value, is_leaf=lambda part: part is not value)
        dynamic = {getattr(path[0], "name", None) for path, _ in leaves if path}
        static = [name for name in names if name not in dynamic] if dynamic - {None} else []
        return {"custom": self._custom_name(cls.__name__, cls), "fields": fields, "static": static}

    def _custom_name(self, wanted: str, code: Any) -> str:
        """A name for a user's function or class that no other in this file has."""
        name, count = wanted, 1
        while self._custom.setdefault(name, code) != code:
            count += 1
            name = f"{wanted}_{count}"
        return name

    def _array(self, value: Any, where: tuple[Any, ...]) -> dict[str, Any]:
        if is_traced(value):
            raise TypeError(f"{_place(where)} is traced. Save outside jit, vmap and grad.")
        if np.ma.isMaskedArray(value):
            raise TypeError(f"{_place(where)} is masked. Save its data and its mask apart.")
        node: dict[str, Any] = {"as": "scalar" if isinstance(value, np.generic) else "numpy"}
        if isinstance(value, jax.Array):
            node = {"as": "jax"}
            if not (value.is_fully_addressable or value.is_fully_replicated):
                raise ValueError(
                    f"{_place(where)} is spread over several processes. Collect it first with "
                    "jax.experimental.multihost_utils.process_allgather(result, tiled=True)."
                )
            if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
                node = {"as": "key", "impl": str(jax.random.key_impl(value))}
                value = jax.random.key_data(value)
        array = np.asarray(value)
        if array.dtype.kind in "OT":
            return {"objects": self._items(array.ravel(), where), "shape": array.shape}
        if array.dtype.name in EXTRA_DTYPES:
            node["dtype"] = array.dtype.name
            array = array.view(f"u{array.itemsize}")
        elif array.dtype.isbuiltin == 2 or array.dtype.hasobject:
            raise TypeError(f"{_place(where)} has dtype {array.dtype}, which cannot be saved.")
        name = ".".join(re.sub(r"\W", "_", str(key))[:50] for key in where) or "result"
        if name in self._taken or name.endswith(".npy"):
            name = f"{name}-{len(self.arrays)}"
        self._taken.add(name)
        self.arrays[name] = array
        return {"array": name} | node


def _place(where: tuple[Any, ...]) -> str:
    return ".".join(map(str, ("result", *where)))


class Reader:
    def __init__(self, arrays: Mapping[str, np.ndarray], custom: Mapping[str, Any]) -> None:
        self._arrays, self._custom, self._own = arrays, custom, registry.classes()
        self.custom_names: set[str] = set()
        # With x64 off, JAX would round 64-bit numbers. A result then stays in NumPy as a whole.
        self._fits_jax = all(
            jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype
            for array in arrays.values()
            if array.dtype.kind in "iufc"
        )

    def build(self, node: Any) -> Any:
        match node:
            case None | int() | float() | str():
                return node
            case {"array": name}:
                return self._array(self._arrays[name], node)
            case {"objects": items, "shape": shape}:
                return np.fromiter(map(self.build, items), object, len(items)).reshape(shape)
            case {"list": items}:
                return list(map(self.build, items))
            case {"tuple": items}:
                return tuple(map(self.build, items))
            case {"dict": pairs}:
                return {self.build(key): self.build(value) for key, value in pairs}
            case {"type": name, "fields": fields}:
                if name not in self._own:
                    raise Mismatch(f"holds a {name}, which this jaxreg lacks. Upgrade jaxreg.")
                return self._record(name, self._own[name], fields, "Upgrade jaxreg.")
            case {"model": kind, "fields": fields}:
                return catalogue.MODELS["restore"](kind, self._fields(fields))
            case {"custom": name, "fields": fields, "static": static}:
                self.custom_names.add(name)
                if name not in self._custom:
                    return StandIn(name, self._fields(fields), tuple(static))
                return self._record(name, self._custom[name], fields, "Pass the class you saved.")
            case {"function": name}:
                self.custom_names.add(name)
                return self._custom.get(name, StandIn(name))
        ((kind, text),) = node.items()
        return _FROM_TEXT[kind](text)

    def _fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self.build(node) for name, node in fields.items()}

    def _record(self, name: str, cls: Any, fields: dict[str, Any], remedy: str) -> Any:
        values = self._fields(fields)
        try:
            return cls(**values)
        except TypeError as error:
            raise Mismatch(f"holds a {name} with other fields: {error}. {remedy}") from None

    def _array(self, array: np.ndarray, node: dict[str, Any]) -> Any:
        if "dtype" in node:
            array = array.view(EXTRA_DTYPES[node["dtype"]])
        if node["as"] == "key":
            return jax.random.wrap_key_data(jax.device_put(array), impl=node["impl"])
        if node["as"] == "jax" and self._fits_jax:
            return jax.device_put(array)
        return array[()] if node["as"] == "scalar" else array
