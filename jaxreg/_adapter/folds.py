"""Cross-validation schemes for padded rows."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array

from jaxreg.cv.schemes import GroupKFold, KFold, Labels, Scheme, partition_of, typical_size
from jaxreg.cv.splits import Splits


def can_be_padded(scheme: Scheme) -> bool:
    """Whether it holds out every row once, in a number of folds that does not depend on n."""
    is_plain = isinstance(scheme, KFold) and scheme.repeats == 1
    return is_plain or isinstance(scheme, Labels | GroupKFold)


@dataclasses.dataclass(frozen=True, eq=False)
class Padded(Scheme):
    """The folds of `scheme` on the first `n` rows. The other rows even out their sizes."""

    scheme: Scheme
    n: int

    def layout(self, n: int, key: Array | None, classes: Any = None) -> Splits:
        own = self.scheme.layout(self.n, key, None if classes is None else classes[: self.n])
        starts, stops = np.asarray(own.test).T
        smallest_first = np.argsort(stops - starts, kind="stable")
        fold = np.sort(np.resize(smallest_first, n - self.n))
        order = np.insert(np.asarray(own.order), stops[fold], np.arange(self.n, n))
        edges = np.append(0, stops + np.bincount(fold, minlength=len(stops)).cumsum())
        return partition_of(order, edges, typical_size(edges))
