"""The arguments of a study, and the traced program that computes one member from flat arrays."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.footprint import bytes_of, dependence
from jaxreg.studies.checkpoint import Fingerprint, of_program

InAxes: TypeAlias = int | Sequence[int | None] | None


class _Own(NamedTuple):
    position: int


class _Shared(NamedTuple):
    position: int


class Layout(NamedTuple):
    """How to put the arguments together again."""

    structure: Any
    slots: tuple[Any, ...]  # for each leaf, where its array is; or the leaf, if it is no array

    def call(self, function: Callable[..., Any], shared: Sequence[Any], own: Sequence[Any]) -> Any:
        def fill(slot: Any) -> Any:
            if isinstance(slot, _Own | _Shared):
                return (own if isinstance(slot, _Own) else shared)[slot.position]
            return slot

        return function(*jax.tree.unflatten(self.structure, map(fill, self.slots)))


class Arguments(NamedTuple):
    layout: Layout
    shared: list[Any]
    own: list[Any]  # with the members along the first axis
    as_given: list[tuple[Any, int]]  # the same arrays, and the axis that holds the members

    @property
    def size(self) -> int:
        return len(self.own[0])


def sort_arguments(args: Sequence[Any], in_axes: InAxes) -> Arguments:
    axes = list(in_axes) if isinstance(in_axes, Sequence) else [in_axes] * len(args)
    if len(axes) != len(args) or not all(axis is None or isinstance(axis, int) for axis in axes):
        raise ValueError(
            f"in_axes must be an axis, or an axis or None for each of the {len(args)} arguments, "
            f"not {in_axes!r}."
        )
    shared: list[Any] = []
    given: list[tuple[Any, int]] = []
    slots: list[Any] = []
    for number, (argument, axis) in enumerate(zip(args, axes, strict=True)):
        for leaf in jax.tree.leaves(argument):
            if axis is not None:
                slots.append(_Own(len(given)))
                given.append(_with_axis(f"Argument {number}", leaf, axis))
            elif isinstance(leaf, float | jax.Array) or _is_numeric_array(leaf):
                slots.append(_Shared(len(shared)))
                shared.append(
                    leaf if isinstance(leaf, float) else _array(f"Argument {number}", leaf)
                )
            else:  # whole numbers, flags and names choose shapes and programs
                slots.append(leaf)
    own = [_members_first(*each) for each in given]
    sizes = list(map(len, own))
    if not sizes or 0 in sizes:
        raise ValueError("The batch is empty: there must be at least one member to map over.")
    if len(set(sizes)) > 1:
        raise ValueError(
            f"The mapped arguments disagree on the number of members: {sizes}. "
            "For one that all members share, put None in in_axes."
        )
    return Arguments(Layout(jax.tree.structure(tuple(args)), tuple(slots)), shared, own, given)


def _is_numeric_array(leaf: Any) -> bool:
    is_array = hasattr(leaf, "__array__") and not isinstance(leaf, np.integer | np.bool_)
    return is_array and np.asarray(leaf).dtype.kind in "biuf"


def _array(name: str, leaf: Any) -> Any:
    array = leaf if isinstance(leaf, jax.Array) else inputs.numbers(name, leaf)
    if would_wrap(array):
        raise ValueError(
            f"{name} holds integers from {array.min():,} to {array.max():,}, which JAX would wrap "
            "to 32 bits here. Subtract an origin or divide by a unit, or turn on jax_enable_x64."
        )
    return array


def would_wrap(array: Any) -> bool:
    """Whether `array` has integers that JAX, under its present setting, would silently change."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iu" or not array.size:
        return False
    held = np.iinfo(jax.dtypes.canonicalize_dtype(array.dtype))
    return held.dtype != array.dtype and not held.min <= array.min() <= array.max() <= held.max


def _with_axis(name: str, leaf: Any, axis: int) -> tuple[Any, int]:
    array = _array(name, leaf)
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(
            f"{name} has no axis {axis} to map over: it holds an array of shape {array.shape}. "
            "Make a list one array with np.stack, or put None in in_axes to share the argument."
        )
    return array, axis % array.ndim


def _members_first(array: Any, axis: int) -> Any:
    order = list(range(array.ndim))
    return array.transpose(order.pop(axis), *order) if axis else array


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
    def fingerprint(self) -> Fingerprint:
        digest, complete = of_program(self.jaxpr)
        # The setting changes what a key draws, but shows in no trace.
        return Fingerprint(f"{digest}{jax.threefry_partitionable.value:d}", complete)

    def outer_bytes(self, n_own: int) -> int:
        """The memory for one member of a chunk without inner calls, which the compiler adds."""
        own = self.jaxpr.invars[-n_own:]
        made = (var for step in self.jaxpr.eqns for var in step.outvars)
        return bytes_of([*own, *filter(dependence(self.jaxpr, own), made)])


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
