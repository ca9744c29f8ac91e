"""Solvers. They see a standardised problem and a penalty, never the data or its units."""

from jaxreg.solvers.active_set import ActiveSet, Homotopy
from jaxreg.solvers.auto import choose
from jaxreg.solvers.base import Solution, Solver, Tolerance
from jaxreg.solvers.block_newton import BlockNewton
from jaxreg.solvers.closed_form import ClosedForm
from jaxreg.solvers.coordinate import CoordinateDescent
from jaxreg.solvers.newton import Newton
from jaxreg.solvers.proximal_gradient import ProximalGradient
from jaxreg.solvers.traits import Traits

__all__ = [
    "ActiveSet",
    "BlockNewton",
    "ClosedForm",
    "CoordinateDescent",
    "Homotopy",
    "Newton",
    "ProximalGradient",
    "Solution",
    "Solver",
    "Tolerance",
    "Traits",
    "choose",
]
