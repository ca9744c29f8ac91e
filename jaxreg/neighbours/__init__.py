"""Nearest-neighbour regression."""

from jaxreg._core.registry import publish
from jaxreg.neighbours.api import Neighbours, NeighboursCV, knn, knn_cv

__all__ = ["Neighbours", "NeighboursCV", "knn", "knn_cv"]
publish(globals())
