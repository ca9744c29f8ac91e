"""Solvers. They see a standardised problem and a penalty, never the data or its units."""
