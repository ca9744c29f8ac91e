"""The choice of a solver, from shapes and flags alone. A new one joins a device's list."""

from typing import Any

from jaxreg._core import inputs
from jaxreg.solvers.active_set import ActiveSet, Homotopy
from jaxreg.solvers.base import Fallback, Solver
from jaxreg.solvers.block_newton import BlockNewton
from jaxreg.solvers.closed_form import ClosedForm
from jaxreg.solvers.coordinate import CoordinateDescent
from jaxreg.solvers.dual_newton import DualNewton
from jaxreg.solvers.newton import Newton
from jaxreg.solvers.proximal_gradient import ProximalGradient
from jaxreg.solvers.row_space import RowSpace
from jaxreg.solvers.traits import Traits
from jaxreg.solvers.working_set import WorkingSet

_ON_CPU = (ActiveSet(), BlockNewton(), CoordinateDescent(), ProximalGradient())
# Sweeps over the coordinates would be hundreds of thousands of sequential steps.
_ON_ACCELERATOR = (Newton(), ActiveSet(), ProximalGradient())
_BY_NAME: dict[str, tuple[Solver, ...]] = {
    "auto": (ClosedForm(), Homotopy()),  # and then the iterative ones
    "active_set": (Homotopy(), ActiveSet(), BlockNewton()),
    "newton": (Newton(),),
    "coordinate": (CoordinateDescent(),),
    "proximal_gradient": (ProximalGradient(),),
}


def as_solver(solver: Any) -> str | Solver:
    if isinstance(solver, type):
        raise TypeError(f"solver must be an instance: pass {solver.__name__}().")
    return solver if isinstance(solver, Solver) else inputs.choice("solver", solver, _BY_NAME)


def _candidates(wanted: str | Solver) -> tuple[Solver, ...]:
    return (wanted,) if isinstance(wanted, Solver) else _BY_NAME[wanted]


def _iterative(traits: Traits) -> tuple[Solver, ...]:
    return _ON_ACCELERATOR if traits.accelerator else _ON_CPU


def is_first_order(wanted: str | Solver) -> bool:
    return _candidates(wanted)[0].first_order


def _first(candidates: tuple[Solver, ...], traits: Traits) -> Solver | None:
    able = [solver for solver in candidates if solver.refusal(traits) is None]
    return next((solver for solver in able if solver.suits(traits)), able[0] if able else None)


def method(traits: Traits, wanted: str | Solver = "auto") -> Solver:
    """The first that runs and suits, or else the first that runs."""
    candidates = _candidates(wanted) + (_iterative(traits) if wanted == "auto" else ())
    if (found := _first(candidates, traits)) is None:
        advice = "" if wanted == "auto" else " Use solver='auto'."
        raise ValueError(f"solver={wanted!r} {candidates[-1].refusal(traits)}.{advice}")
    return found


def choose(traits: Traits, wanted: str | Solver = "auto", fallback: bool = True) -> Solver:
    """The `method`, with what it needs on wide data.

    Code for the rare lambdas that it does not solve is up to half of the compile time, so a plain
    call first tries without that `fallback`.
    """
    solver = method(traits, wanted)
    if isinstance(solver, Homotopy):
        solver = Fallback(solver, ActiveSet()) if fallback else solver
        return _on_working_sets(solver, traits) if traits.is_wide else solver
    if isinstance(solver, ClosedForm):
        return ClosedForm(traits.n_kept)
    if not traits.is_wide or solver.handles_wide:
        return solver
    if traits.is_plain_ridge:
        return RowSpace(solver, traits.n_kept)
    solver = _on_working_sets(solver, traits)
    if not fallback or traits.is_large_and_sparse:
        return solver
    # What outgrows the working set goes to a method that needs no Hessian over the columns.
    second = _first((DualNewton(), ProximalGradient()), traits)
    return solver if second is None else Fallback(solver, second, shares_limit=False)


def for_null_model(traits: Traits, wanted: str | Solver) -> Solver:
    """For the unpenalised columns alone."""
    solver = _first(_iterative(traits), traits) or method(traits, wanted)
    is_whole = not traits.is_wide or solver.handles_wide
    return solver if is_whole else _on_working_sets(solver, traits)


def _on_working_sets(solver: Solver, traits: Traits) -> Solver:
    single = traits.picks_coefficients
    sizes = traits.coefficient_set_sizes if single else traits.column_set_sizes
    on_sets = WorkingSet(solver, sizes, single)
    # Here the last set is often outgrown, so the fallback is part of the plan.
    return Fallback(on_sets, ProximalGradient()) if traits.is_large_and_sparse else on_sets
