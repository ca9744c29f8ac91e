"""What a description can refer to beside records: users' functions, and models."""

import dataclasses
from collections.abc import Callable
from typing import Any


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
