"""Penalised fits along a path of lambdas."""

from jaxreg._core.registry import publish
from jaxreg.paths.api import elastic_net, fit_path, lasso, ridge
from jaxreg.paths.result import Path, RidgePath
from jaxreg.paths.survival import BaselineHazard, baseline_hazard

__all__ = [
    "BaselineHazard",
    "Path",
    "RidgePath",
    "baseline_hazard",
    "elastic_net",
    "fit_path",
    "lasso",
    "ridge",
]
publish(globals())
