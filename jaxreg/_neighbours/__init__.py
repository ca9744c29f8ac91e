"""Nearest-neighbour regression."""

from jaxreg._neighbours.regression import Neighbours, knn
from jaxreg._neighbours.validation import NeighboursCV, knn_cv

__all__ = ["Neighbours", "NeighboursCV", "knn", "knn_cv"]
