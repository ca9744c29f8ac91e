"""From an R formula and a data frame to a design matrix.

formulaic supplies the polynomial and B-spline bases and the contrasts. It reads whatever stands
inside a term as Python, where `x^2` and `a > 0 & b > 0` mean other things, so formulas are parsed
and evaluated here. The algebra of terms is that of Wilkinson and Rogers (1973).
"""
