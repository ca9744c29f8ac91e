"""What is known of a fit while tracing, and the sizes that follow from it."""

import dataclasses
from typing import Literal

import jax

from jaxreg._core.inputs import is_symbolic
from jaxreg.penalties.base import Form
from jaxreg.problems.design import MOST_DENSE

# The most coordinates, over all outputs, for which the default solver factorises a Hessian.
MOST_SWEPT, MOST_IN_GROUPS = 4000, 1500
_MOST_IF_SPARSE = 1500  # where products cost less, and a Hessian more
_MOST_FOR_ANY_ROWS = 192  # columns whose Hessian is cheap however few the rows


@dataclasses.dataclass(frozen=True)
class Traits:
    """The shapes and flags by which a solver is chosen."""

    rows: int
    columns: int
    outputs: int = 1
    sparse: bool = False
    bounded: bool = False
    quadratic: bool = True  # this and the next two are the family's
    smooth: bool = True
    couples_rows: bool = False
    form: Form = None  # this and the next are the penalty's
    convex: bool = True
    # What is penalised as one: a coefficient, a column's outputs, or a group of the user's.
    blocks: Literal["coefficients", "columns", "groups"] = "coefficients"
    accelerator: bool = False  # whether the program is for one
    named_solver: bool = False  # whether the user chose one
    n_kept: int = 0  # the least penalised columns, which keep their own coordinates in `RowSpace`
    has_gram: bool = False  # whether a Gram matrix is at hand, however wide X is

    @property
    def separable(self) -> bool:
        return self.blocks == "coefficients"

    @property
    def is_gaussian(self) -> bool:
        """Least squares on one response, under a separable penalty."""
        return self.quadratic and self.separable and self.outputs == 1

    @property
    def is_large_and_sparse(self) -> bool:
        """Whether even a working set may be too large for a Hessian."""
        if not self.sparse:
            return False
        return min(self.columns, 5 * self.rows // 4) * self.outputs > _MOST_IF_SPARSE

    @property
    def limit_if_sparse(self) -> str:
        return f"{_MOST_IF_SPARSE:,} coefficients"

    @property
    def is_plain_ridge(self) -> bool:
        """Whether the fits lie in the span of the rows, and the solver may make use of that."""
        free = self.form == "l2" and not self.bounded and not self.named_solver
        return free and not self.is_large_and_sparse

    @property
    def is_wide(self) -> bool:
        """Whether a Hessian over all columns is to be avoided."""
        n, p = self.rows, self.columns
        if self.has_gram:
            return False
        if is_symbolic(n):
            if p > _MOST_FOR_ANY_ROWS and jax.core.max_dim(n, p) != n:
                raise ValueError(
                    "The method depends on whether X is wide. Under jax.export, fix its number of "
                    f"rows, or add the constraint {n} >= {p}."
                )
            return False
        if self.is_large_and_sparse:
            return True
        return p > (n + self.n_kept if self.is_plain_ridge else 1.5 * self.column_set_sizes[-1])

    @property
    def column_set_sizes(self) -> tuple[int, ...]:
        """Of working sets. A lasso fit needs no more columns than rows, for each output."""
        n, p = self.rows, self.columns
        if self.is_large_and_sparse:
            sizes = (min(MOST_DENSE // n, 96), *([p // 20] if p > 20_000 else []), p // 4)
            return () if self.form == "l2" else tuple(size for size in sizes if size >= 32)
        if self.outputs > 1 and self.quadratic:
            return _in_two_steps(int(max(3 * n // 2, 128) * min(self.outputs, 9) ** 0.5))
        return (n // 2, 5 * n // 4) if n >= 256 else (max(3 * n // 2, 128),)

    @property
    def picks_coefficients(self) -> bool:
        """Whether a working set holds single coefficients rather than whole columns."""
        return self.outputs > 1 and self.separable and not self.sparse

    @property
    def coefficient_set_sizes(self) -> tuple[int, ...]:
        """The nonzeros of a multinomial lasso grow about as the root of the number of classes."""
        return _in_two_steps(int(max(5 * self.rows // 4, 128) * self.outputs**0.5))

    @property
    def hessian_size(self) -> int:
        """The order of the largest Hessian that a solver would work on."""
        if not self.is_wide:
            size = self.columns * self.outputs
        elif self.is_plain_ridge:
            size = (self.rows + self.n_kept) * self.outputs
        elif self.picks_coefficients:
            size = self.coefficient_set_sizes[-1]
        else:
            size = self.column_set_sizes[-1] * self.outputs
        shared = self.quadratic and not self.bounded and self.blocks != "groups"
        return size // self.outputs if shared else size

    def factorised_columns(self, available: int) -> int:
        """The most columns that a derivative builds a Hessian over."""
        if self.is_large_and_sparse:
            return min(available, 128)
        most = self.column_set_sizes[-1] if self.is_wide else available
        return min(most, available, max(MOST_SWEPT // self.outputs, 1))

    def checked_columns(self, available: int) -> int:
        """The most columns that the checks of a fit build a Hessian over."""
        most = self.factorised_columns(available)
        # The solvers of a group penalty never pay for a larger one.
        return most if self.separable else min(most, max(MOST_IN_GROUPS // self.outputs, 1))


def _in_two_steps(most: int) -> tuple[int, ...]:
    return (most // 2, most) if most >= 320 else (most,)
