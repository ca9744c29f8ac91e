"""Errors name the argument and the cause."""

import jax
import numpy as np
import pytest
from problems import regression

import jaxreg

X, Y = regression(20, 3)
VALID = {
    "X": X,
    "y": Y,
    "lambdas": np.array([1.0, 0.1]),
    "l1_ratio": 0.5,
    "weights": np.ones(20),
    "offset": np.zeros(20),
    "penalty_factor": np.ones(3),
    "lower": np.full(3, -np.inf),
    "upper": np.full(3, np.inf),
    "lambda_min_ratio": 0.1,
}


def spoilt(name, index, value):
    array = VALID[name].copy()
    array[index] = value
    return {name: array}


@pytest.mark.parametrize(
    "change, message",
    [
        (spoilt("X", (4, 2), np.nan), r"X must be finite, but X\[4, 2\] is nan"),
        (spoilt("X", (4, 2), np.inf) | spoilt("weights", 4, 0), r"X\[4, 2\] is inf"),
        (spoilt("y", slice(7, 9), -np.inf), r"y\[7\] is -inf \(the first of 2"),
        (spoilt("weights", 3, -1), r"not negative, but weights\[3\] is -1"),
        (spoilt("weights", 3, np.nan), r"weights\[3\] is nan"),
        ({"weights": np.zeros(20)}, "weights must not all be 0"),
        (spoilt("offset", 0, np.nan), r"offset\[0\] is nan"),
        (spoilt("lambdas", 1, -0.1), r"lambdas\[1\] is -0.1"),
        (spoilt("lambdas", 0, np.nan), r"lambdas\[0\] is nan"),
        (spoilt("penalty_factor", 2, -1), r"penalty_factor\[2\] is -1"),
        (spoilt("lower", 1, 0.5), r"enclose 0, but lower\[1\] is 0.5"),
        (spoilt("upper", 1, np.nan), r"upper\[1\] is nan"),
        ({"l1_ratio": 1.5}, r"l1_ratio must lie in \[0, 1\], but it is 1.5"),
        ({"lambda_min_ratio": 0.0}, "lambda_min_ratio must"),
        ({"tol": -1.0}, "tol must be positive"),
    ],
)
@pytest.mark.parametrize("function", [jaxreg.elastic_net, jaxreg.elastic_net_cv])
@pytest.mark.slow
def test_bad_values(function, change, message):
    with pytest.raises(ValueError, match=message):
        function(**(VALID | change))


@pytest.mark.parametrize(
    "change, message",
    [
        ({"X": X[:, 0]}, r"X.reshape\(-1, 1\)"),
        ({"X": X[None]}, "use jax.vmap"),
        ({"X": X[:0]}, "at least one row"),
        ({"X": X.astype(str)}, "X must hold real numbers, not text"),
        ({"X": X + 1j}, "X must hold real numbers, not complex"),
        ({"X": [[1, 2], [3]]}, "X must be a dense, rectangular"),
        ({"X": np.ma.masked_equal(X, X[2, 1])}, r"X\[2, 1\] is masked"),
        ({"X": np.broadcast_to(1.0, (2**16, 2**15))}, "more than the limit"),
        ({"y": Y[:-1]}, r"y must have one value per row of X, shape \(20,\), not \(19,\)"),
        ({"y": np.c_[Y, Y], "family": "poisson"}, "y must have one value per row"),
        ({"weights": np.ones(1)}, "weights must have one value per row"),
        ({"penalty_factor": np.ones(4)}, "penalty_factor must have one value per column"),
        ({"lambdas": []}, "lambdas must be a number or a vector"),
        ({"l1_ratio": [[0.5]]}, "l1_ratio must be a"),
        ({"n_lambdas": 0}, "n_lambdas must be at least 1"),
        ({"standardize": "no"}, "standardize must be True or False"),
        ({"solver": "lars"}, "solver must be one of 'auto'"),
        ({"family": "normal"}, "family must be"),
        ({"alpha": 1}, "glmnet's alpha is l1_ratio"),
        ({"measure": "r2"}, "measure must be one of"),
        ({"key": 0}, "key must be a JAX random key"),
        ({"folds": 1}, "folds must be at least 2"),
        ({"folds": 21}, "21 folds, but X has only 20 rows"),
        ({"folds": 2.5}, "folds must be a count"),
        ({"folds": np.zeros(20)}, "at least two different labels"),
        ({"folds": np.arange(19)}, "one label per row"),
        ({"folds": np.arange(20) - 1}, "whole numbers from 0, but one is -1"),
        ({"folds": np.r_[np.arange(19), np.nan]}, r"folds\[19\] is missing"),
        ({"folds": jaxreg.LeaveQOut(10)}, "draws=1000"),
        ({"folds": jaxreg.GroupKFold(np.arange(20) % 2, 3)}, "only 2 groups"),
        ({"folds": jaxreg.ForwardInTime(3, gap=9)}, "needs more than the 20 rows"),
        ({"folds": jaxreg.HoldOut(0.01)}, "one side empty"),
    ],
)
def test_bad_shapes_and_options(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxreg.elastic_net_cv(**(VALID | change))


def test_structure_cannot_be_traced():
    with pytest.raises(TypeError, match="must be static"):
        jax.jit(jaxreg.lasso_cv)(X, Y, folds=5)


def test_predict_checks_its_input():
    fit = jaxreg.elastic_net(**VALID)
    with pytest.raises(ValueError, match=r"shape \(rows, 3\)"):
        fit.predict(X[:, :2], offset=0)
    with pytest.raises(ValueError, match="had an offset"):
        fit.predict(X)
    with pytest.raises(IndexError, match="outside a path of 2"):
        fit.at(2)
