"""The fits as `jaxreg` exports them: each takes arrays, or a formula and a data frame."""

from jaxreg import _inference
from jaxreg._cv import api as _cv
from jaxreg._estimators.lazy import taking_formulas
from jaxreg._path import api as _path

_MODULE = "models.api"

anova = taking_formulas(_inference.anova, _MODULE)
glm = taking_formulas(_inference.glm, _MODULE)
lasso = taking_formulas(_path.lasso, _MODULE)
ridge = taking_formulas(_path.ridge, _MODULE)
elastic_net = taking_formulas(_path.elastic_net, _MODULE)
lasso_cv = taking_formulas(_cv.lasso_cv, _MODULE)
ridge_cv = taking_formulas(_cv.ridge_cv, _MODULE)
elastic_net_cv = taking_formulas(_cv.elastic_net_cv, _MODULE)
