"""From an R formula and a data frame to a design matrix.

formulaic supplies the algebra of terms, the polynomial and B-spline bases and the contrasts. It
reads whatever stands inside a term as Python, where `x^2` and `a > 0 & b > 0` mean other things, so
expressions are parsed and evaluated here.
"""
