"""Estimators for scikit-learn. They keep no rows of X, and import pandas only for summaries."""
