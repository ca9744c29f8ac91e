"""A matrix y: an independent least-squares fit for each of its columns, on a last axis."""

import dataclasses
from typing import Any, TypeVar

import jax

from jaxreg._base.program import Program
from jaxreg._path.request import Request
from jaxreg._path.result import as_responses

R = TypeVar("R")


def for_each_response(program: Program[R], request: Request, *rest: Any) -> R:
    """`program(request, *rest)`. The columns of y are a batch, which shares the work on X."""
    if not request.per_response:
        return program(request, *rest)
    own = {"y": request.y, "stretch": request.stretch}
    if request.offset is not None and request.offset.ndim == 2:
        own["offset"] = request.offset

    def for_one(column: dict[str, Any]) -> R:
        return program(dataclasses.replace(request, **column), *rest)

    return as_responses(jax.vmap(for_one, in_axes=-1, out_axes=-1)(own))
