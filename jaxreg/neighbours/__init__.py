"""Nearest-neighbour regression."""

from jaxreg._core.registry import publish
from jaxreg.neighbours.regression import Neighbours, knn
from jaxreg.neighbours.validation import NeighboursCV, knn_cv

__all__ = ["Neighbours", "NeighboursCV", "knn", "knn_cv"]
publish(globals())
