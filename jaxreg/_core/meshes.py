"""Run under a caller's mesh, whose types say how arrays are split or which of them vary.

The solvers' loops start from constants and their products sum over rows, which such types reject.
So they are taken off the arguments on the way in, and put on the results on the way out.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import AxisType, ManualAxisType, NamedSharding, PartitionSpec

from jaxreg._core.inputs import is_traced
from jaxreg._core.program import is_transformed

Call = Callable[[list[Any]], Any]


def call_untyped(function: Callable[..., Any], args: Any, options: Any) -> Any:
    """`function(*args, **options)`, under Explicit axes or in a `shard_map` as outside them."""
    leaves, structure = jax.tree.flatten((args, options))
    # Asking for types would be most of the cost here, and most arrays are on no mesh.
    types = [
        jax.typeof(x)
        for x in leaves
        if isinstance(x, Array) and (is_traced(x) or isinstance(x.sharding, NamedSharding))
    ]
    meshes = [jax.sharding.get_abstract_mesh(), *(x.sharding.mesh for x in types)]
    explicit = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    varying = frozenset().union(*(x.mat.varying for x in types)) if meshes[0].manual_axes else None
    if explicit is None and not varying:
        return function(*args, **options)

    def call(leaves: list[Any]) -> Any:
        args, options = jax.tree.unflatten(structure, leaves)
        return function(*args, **options)

    def invariant(leaves: list[Any]) -> Any:
        # A function that is mapped or resampled is the user's code, and keeps the user's types.
        drives = bool(args) and callable(args[0])
        return _as_invariant(call, leaves, varying) if varying and not drives else call(leaves)

    if explicit is None:
        return invariant(leaves)
    return (
        _under_auto_axes(invariant, leaves, explicit) if is_transformed() else _moved(call, leaves)
    )


def _is_explicit(x: Any) -> bool:
    return isinstance(x, Array) and bool(jax.typeof(x).sharding.mesh.explicit_axes)


def _on_arrays(function: Callable[[Array], Any], tree: Any) -> Any:
    return jax.tree.map(lambda x: function(x) if isinstance(x, Array) else x, tree)


def _under_auto_axes(call: Call, leaves: list[Any], mesh: Any) -> Any:
    """Only arrays on the mesh pass through JAX, which would trace options and flags too."""
    result = None

    def inside(placed: dict[int, Array]) -> list[Array]:
        nonlocal result
        result = call([placed.get(k, x) for k, x in enumerate(leaves)])
        return [x for x in jax.tree.leaves(result) if isinstance(x, Array)]

    placed = {k: x for k, x in enumerate(leaves) if _is_explicit(x)}
    with jax.sharding.use_abstract_mesh(mesh):
        auto = jax.sharding.auto_axes(inside, axes=mesh.explicit_axes, out_sharding=PartitionSpec())
        arrays = iter(auto(placed))
    return _on_arrays(lambda _: next(arrays), result)


def _moved(call: Call, leaves: list[Any]) -> Any:
    """A plain call may choose a mesh of its own, as `shards.adopt` does. No data move."""
    mesh = next((x.sharding.mesh for x in leaves if _is_explicit(x)), None)

    def to_auto(x: Any) -> Any:
        own = x.sharding.mesh
        auto = own.update(axis_types=(AxisType.Auto,) * len(own.axis_names))
        return jax.device_put(x, NamedSharding(auto, x.sharding.spec))

    with jax.set_mesh(None):
        result = call([to_auto(x) if _is_explicit(x) else x for x in leaves])
        if mesh is None:
            return result
        return _on_arrays(lambda x: jax.device_put(x, NamedSharding(mesh, PartitionSpec())), result)


def _as_invariant(call: Call, leaves: list[Any], axes: frozenset[Any]) -> Any:
    """Each device fits its own data, so within the fit nothing need be marked as varying."""

    def enter(x: Any) -> Any:
        # What devices share is cast first, so that its gradient is summed over them.
        shared = tuple(axes - jax.typeof(x).mat.varying)
        return _mark.bind(lax.pcast(x, shared, to="varying") if shared else x, axes=frozenset())

    def leave(x: Array) -> Array:
        if jax.typeof(x).mat.varying:
            raise TypeError(
                "A function given to jaxreg closes over a value that varies across devices. "
                "Make it a parameter of the family, or pass check_vma=False to shard_map."
            )
        return _mark.bind(x, axes=axes)

    return _on_arrays(leave, call([enter(x) if is_traced(x) else x for x in leaves]))


# The identity, with a type that varies over `axes`. JAX's own casts would sum over devices.
_mark = Primitive("jaxreg_varying")
_mark.def_impl(lambda x, *, axes: x)
_mark.def_abstract_eval(lambda x, *, axes: x.update(manual_axis_type=ManualAxisType(varying=axes)))
mlir.register_lowering(_mark, lambda _, x, *, axes: [x])
ad.deflinear2(_mark, lambda ct, x, *, axes: [_mark.bind(ct, axes=x.aval.mat.varying)])
batching.defvectorized(_mark)
