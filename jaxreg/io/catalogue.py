"""What a description can refer to beside jaxreg's records: users' code, and models."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import jax


class Mismatch(Exception):
    """The file is sound, but its records do not fit the classes at hand."""


@dataclasses.dataclass(frozen=True)
class Function:
    """In a description: a user's function, which is to go by this name and not by its own."""

    name: str
    code: Any


# From the layer of formulas, whose classes are saved by a description and not field by field:
# "describe" gives a model's kind and fields, and "restore" the model from those.
MODELS: dict[str, Callable[..., Any]] = {}


def is_described(cls: type) -> bool:
    return getattr(cls, "is_saved_by_description", False)


@jax.tree_util.register_pytree_node_class
class StandIn:
    """Has the saved fields as attributes, and can be saved again. Any other use raises."""

    def __init__(
        self, name: str, fields: dict[str, Any] | None = None, static: tuple[str, ...] = ()
    ) -> None:
        """A function has no `fields`. Those named in `static` are structure, not leaves."""
        self._name, self._saved, self._static = name, fields, static

    def _advice(self) -> str:
        return (
            f"This needs your {self._name}, and files hold no code. "
            f"Load with jaxreg.load(path, custom={{{self._name!r}: ...}})."
        )

    def __call__(self, *args: Any, **options: Any) -> NoReturn:
        raise TypeError(self._advice())

    def __getattr__(self, name: str) -> Any:
        if name == "__name__":  # by which summaries know a measure or a family
            return self._name
        if name.startswith("__") or "_saved" not in vars(self):
            raise AttributeError(name)
        if name not in (self._saved or {}):
            raise AttributeError(f"{name} was not saved. {self._advice()}")
        return (self._saved or {})[name]

    def __iter__(self) -> Iterator[Any]:
        """The fields in order, so that it unpacks as a named tuple would."""
        return iter((self._saved or {}).values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StandIn) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"StandIn({self._name!r}, {self._saved!r})"

    def tree_flatten(self) -> tuple[list[Any], Any]:
        if self._saved is None:
            return [], (self._name, None, ())
        children = [value for field, value in self._saved.items() if field not in self._static]
        static = tuple((field, self._saved[field]) for field in self._static)
        return children, (self._name, tuple(self._saved), static)

    @classmethod
    def tree_unflatten(cls, structure: Any, children: Any) -> Self:
        name, order, pairs = structure
        static, rest = dict(pairs), iter(children)
        if order is None:
            return cls(name)
        fields = {field: static[field] if field in static else next(rest) for field in order}
        return cls(name, fields, tuple(static))
