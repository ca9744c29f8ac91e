"""Find the loops and branches of a jaxpr, and count how often each runs.

The counters travel in the loops' own state, so the program still compiles as a whole. A loop or a
branch is named by the positions of the equations that lead to it.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

AnyJaxpr = ClosedJaxpr | Jaxpr
# For a loop, the times that it was entered and its turns. For a branching, the runs of each branch.
Counts = dict[str, Array]
ROOT = "flow"


def _is_jaxpr(value: object) -> bool:
    return isinstance(value, AnyJaxpr)


def _open(jaxpr: AnyJaxpr) -> Jaxpr:
    return getattr(jaxpr, "jaxpr", jaxpr)


def _is_control(eqn: JaxprEqn) -> bool:
    # The branch for a platform is picked before compilation.
    return (
        eqn.primitive.name in ("while", "scan", "cond") and "branches_platforms" not in eqn.params
    )


def _inner(eqn: JaxprEqn) -> list[AnyJaxpr]:
    """In the order of the parameters' names, so a loop's body comes before its predicate."""
    return [x for x in jax.tree.leaves(dict(eqn.params), is_leaf=_is_jaxpr) if _is_jaxpr(x)]


def _within(eqn: JaxprEqn, name: str) -> Iterator[tuple[str, JaxprEqn]]:
    if _is_control(eqn):
        yield name, eqn
    for k, inner in enumerate(_inner(eqn)):
        yield from find(inner, f"{name}_{k}")


def find(jaxpr: AnyJaxpr, prefix: str = ROOT) -> Iterator[tuple[str, JaxprEqn]]:
    """Every loop and branching, at any depth, with its name."""
    for position, eqn in enumerate(_open(jaxpr).eqns):
        yield from _within(eqn, f"{prefix}_{position}")


def with_scopes(jaxpr: AnyJaxpr, prefix: str = ROOT) -> AnyJaxpr:
    """The same program with each name as a scope, by which XLA's loops can be told apart."""

    def scoped(eqn: JaxprEqn, name: str) -> JaxprEqn:
        if not any(_within(eqn, name)):
            return eqn
        inner = (with_scopes(each, f"{name}_{k}") for k, each in enumerate(_inner(eqn)))
        leaves, structure = jax.tree.flatten(dict(eqn.params), is_leaf=_is_jaxpr)
        params = structure.unflatten(next(inner) if _is_jaxpr(x) else x for x in leaves)
        source = eqn.source_info.replace(name_stack=eqn.source_info.name_stack.extend(name))
        return eqn.replace(params=params, source_info=source)

    own = _open(jaxpr)
    own = own.replace(eqns=[scoped(eqn, f"{prefix}_{k}") for k, eqn in enumerate(own.eqns)])
    return own if isinstance(jaxpr, Jaxpr) else jaxpr.replace(jaxpr=own)


def run_counting(jaxpr: ClosedJaxpr, *args: Array) -> tuple[list[Array], Counts]:
    """The results of `jaxpr`, and the counts."""
    counts = {
        name: jnp.zeros(len(eqn.params.get("branches", range(2))), jnp.int32)
        for name, eqn in find(jaxpr)
    }
    return _run(jaxpr, ROOT, counts, *args)


def _run(jaxpr: AnyJaxpr, prefix: str, counts: Counts, *args: Any) -> tuple[list[Array], Counts]:
    own = _open(jaxpr)
    given = [*getattr(jaxpr, "consts", ()), *args]
    values = dict(zip([*own.constvars, *own.invars], given, strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [x.val if isinstance(x, Literal) else values[x] for x in variables]

    for position, eqn in enumerate(own.eqns):
        name, operands = f"{prefix}_{position}", read(eqn.invars)
        inside = {key: counts[key] for key, _ in _within(eqn, name)}
        if inside:
            rule = _RULES[eqn.primitive.name] if _is_control(eqn) else _call
            results, inside = rule(eqn, name, inside, operands)
            counts = counts | inside
        else:
            with eqn.ctx.manager:
                results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
            results = results if eqn.primitive.multiple_results else [results]
        values.update(zip(eqn.outvars, results, strict=True))
    return read(own.outvars), counts


def _one_more(counts: Counts, name: str, which: int | Array) -> Counts:
    return counts | {name: counts[name] + (jnp.arange(len(counts[name])) == which)}


def _call(eqn: JaxprEqn, name: str, counts: Counts, operands: list) -> tuple[list, Counts]:
    called, *others = _inner(eqn)
    if others or eqn.primitive.name == "shard_map":
        raise NotImplementedError(f"Cannot count the loops inside {eqn.primitive.name}.")
    return _run(called, f"{name}_0", counts, *operands)


def _cond(eqn: JaxprEqn, name: str, counts: Counts, operands: list) -> tuple[list, Counts]:
    index, *args = operands
    branches = [partial(_run, each, f"{name}_{k}") for k, each in enumerate(_inner(eqn))]
    return lax.switch(index, branches, _one_more(counts, name, index), *args)


def _while(eqn: JaxprEqn, name: str, counts: Counts, operands: list) -> tuple[list, Counts]:
    body, predicate = _inner(eqn)
    first = eqn.params["cond_nconsts"]
    second = first + eqn.params["body_nconsts"]

    def tested(state: list, counts: Counts) -> tuple[Array, list, Counts]:
        (unfinished,), counts = _run(predicate, f"{name}_1", counts, *operands[:first], *state)
        return unfinished, state, counts

    def turn(carry: tuple[Array, list, Counts]) -> tuple[Array, list, Counts]:
        unfinished, state, counts = carry
        new, counts = _run(body, f"{name}_0", counts, *operands[first:second], *state)
        if jnp.ndim(unfinished):  # under `vmap`, members that have finished keep their state
            new = [jnp.where(unfinished.T, x.T, old.T).T for x, old in zip(new, state, strict=True)]
        return tested(new, _one_more(counts, name, 1))

    start = tested(operands[second:], _one_more(counts, name, 0))
    return lax.while_loop(lambda carry: jnp.any(carry[0]), turn, start)[1:]


def _scan(eqn: JaxprEqn, name: str, counts: Counts, operands: list) -> tuple[list, Counts]:
    (body,) = _inner(eqn)

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        """JAX's versions name these numbers differently, but the shapes tell."""
        return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outer, inner, strict=True))

    whole = unstacked(eqn.invars, _open(body).invars)
    carried = unstacked(eqn.outvars, _open(body).outvars)
    constants, state = operands[: whole - carried], operands[whole - carried : whole]

    def turn(carry: tuple[list, Counts], entries: list) -> tuple[tuple[list, Counts], list]:
        state, counts = carry
        results, counts = _run(body, f"{name}_0", counts, *constants, *state, *entries)
        return (results[:carried], _one_more(counts, name, 1)), results[carried:]

    options = {key: eqn.params[key] for key in ("length", "reverse")}
    start = (state, _one_more(counts, name, 0))
    (state, counts), stacks = lax.scan(turn, start, operands[whole:], **options)
    return [*state, *stacks], counts


_RULES = {"while": _while, "scan": _scan, "cond": _cond}
