"""What a study computes for one member, as a traced program over flat lists of plain arrays."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal, jaxprs_in_params

from jaxreg.studies import fingerprint
from jaxreg.studies.arguments import Arguments


@dataclasses.dataclass(frozen=True)
class Member:
    """Random keys go in and out as their bits, which NumPy and files can hold."""

    jaxpr: Any
    key_kinds: tuple[Any, ...]  # of each input, shared ones first; None if it is no key
    outputs: tuple[jax.ShapeDtypeStruct, ...]
    output_key_kinds: tuple[Any, ...]
    structure: Any  # of the result

    def __call__(self, shared: Sequence[Array], own: Sequence[Array]) -> list[Array]:
        values = list(map(_from_bits, [*shared, *own], self.key_kinds))
        split = len(self.jaxpr.constvars)
        return jax.core.eval_jaxpr(self.jaxpr, values[:split], *values[split:])

    def result(self, leaves: Sequence[Any]) -> Any:
        return jax.tree.unflatten(self.structure, map(_from_bits, leaves, self.output_key_kinds))

    @functools.cached_property
    def fingerprint(self) -> fingerprint.Fingerprint:
        digest, complete = fingerprint.of_program(self.jaxpr)
        # The setting changes what a key draws, but shows in no trace.
        return fingerprint.Fingerprint(f"{digest}{jax.threefry_partitionable.value:d}", complete)

    def working_bytes(self, n_own: int) -> int:
        """The memory for one member of a chunk, if the compiler fuses nothing."""
        return _working_bytes(self.jaxpr, self.jaxpr.invars[-n_own:])

    def outer_bytes(self, n_own: int) -> int:
        """A hopeful guess at the same, without inner calls, for where the compiler can check it."""
        own = self.jaxpr.invars[-n_own:]
        made = (var for step in self.jaxpr.eqns for var in step.outvars)
        return _bytes_of([*own, *filter(dependence(self.jaxpr, own), made)])


def dependence(jaxpr: Any, sources: Sequence[Any]) -> Callable[[Any], bool]:
    """A test of whether a variable of `jaxpr` is computed from any of the `sources`."""
    found = set(sources)

    def depends(var: Any) -> bool:
        return not isinstance(var, Literal) and var in found

    for step in jaxpr.eqns:
        if any(map(depends, step.invars)):
            found.update(step.outvars)
    return depends


def _working_bytes(jaxpr: Any, own: Sequence[Any]) -> int:
    """The most that the arrays which depend on `own` take at one time, inner calls included."""
    depends = dependence(jaxpr, own)
    most, alive = _bytes_of(own), set(filter(depends, jaxpr.outvars))
    for step in reversed(jaxpr.eqns):
        flags = list(map(depends, step.invars))
        if any(flags):
            alive.update(filter(depends, [*step.invars, *step.outvars]))
            most = max(most, _bytes_of(alive) + _bytes_within(step, flags))
            alive.difference_update(step.outvars)
    return most


def _bytes_within(step: Any, own: list[bool]) -> int:
    """What the programs that `step` calls need beside their arguments. `own` flags a member's."""
    if step.primitive.name == "while":  # each member has its own state, whatever that starts from
        own = own[: len(own) - len(step.outvars)] + [True] * len(step.outvars)
    most = 0
    for inner in jaxprs_in_params(step.params):
        # Loops and branches take their extra operands first.
        given = list(itertools.compress(inner.invars[::-1], own[::-1]))
        most = max(most, _working_bytes(inner, given) - _bytes_of(given))
    return most


def _bytes_of(variables: Iterable[Any]) -> int:
    return sum(nbytes(var.aval) for var in variables if hasattr(var.aval, "dtype"))


def nbytes(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def trace(
    function: Callable[..., Any], arguments: Arguments
) -> tuple[Member, list[Any], list[Any]]:
    """The program, its shared arrays and the batch.

    It is traced afresh for each study, so that no global it reads can go stale. The arrays that it
    closes over become shared ones.
    """
    structure, output_key_kinds = None, ()

    def flat(shared: list[Array], own: list[Array]) -> list[Array]:
        nonlocal structure, output_key_kinds
        leaves, structure = jax.tree.flatten(arguments.layout.call(function, shared, own))
        output_key_kinds = tuple(map(_key_kind, leaves))
        return list(map(bits, leaves))

    def shape(x: Any, skipped: int) -> Any:
        if isinstance(x, float):
            return x
        return jax.ShapeDtypeStruct(x.shape[skipped:], canonical_dtype(x))

    closed, outputs = jax.make_jaxpr(flat, return_shape=True)(
        [shape(x, 0) for x in arguments.shared], [shape(x, 1) for x in arguments.own]
    )
    shared = [*closed.consts, *arguments.shared]
    key_kinds = tuple(map(_key_kind, shared + arguments.own))
    member = Member(closed.jaxpr, key_kinds, tuple(outputs), output_key_kinds, structure)
    shared = [bits(x) if isinstance(x, Array) else np.asarray(x) for x in shared]
    return member, shared, list(map(bits, arguments.own))


def canonical_dtype(x: Any) -> Any:
    return jax.dtypes.canonicalize_dtype(x.dtype, allow_extended_dtype=True)


def _key_kind(x: Any) -> Any:
    is_key = isinstance(x, Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
    return jax.random.key_impl(x) if is_key else None


def bits(x: Any) -> Any:
    return x if _key_kind(x) is None else jax.random.key_data(x)


def _from_bits(x: Any, key_kind: Any) -> Any:
    return x if key_kind is None else jax.random.wrap_key_data(jnp.asarray(x), impl=key_kind)
