"""A pytree from its description. Names in a file are only ever looked up in tables."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxreg._core import registry
from jaxreg.io import catalogue
from jaxreg.io.catalogue import Mismatch
from jaxreg.io.encoding import EXTRA_DTYPES
from jaxreg.io.stand_in import StandIn

_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
}


class Decoder:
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
