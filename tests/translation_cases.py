"""The rows of docs/translation.md for R and glmnet: each as R spells it, and as jaxreg does."""

import functools

import numpy as np
from formula_cases import new, training
from matplotlib.figure import Figure

import jaxreg
from jaxreg import NegativeBinomial

d = training().assign(spread=lambda d: d["count"] ** 2, fold=np.arange(120) % 5 + 1)
rows = new()
X, y, yes = d[["x", "z", "u", "w", "k"]].to_numpy(), d.y.to_numpy(), 1.0 * (d.h == "Yes").to_numpy()
LAMBDAS = [0.3, 0.1, 0.03, 0.01]

IN_R = """
d$h <- factor(d$h); d$g <- factor(d$g); yes <- as.numeric(d$h == "Yes")
x <- as.matrix(d[c("x", "z", "u", "w", "k")]); y <- d$y; l <- c(0.3, 0.1, 0.03, 0.01)
newx <- as.matrix(new[colnames(x)]); exact <- glm.control(1e-14, 200)
m <- lm(y ~ g * x, d, weights = w); m0 <- lm(y ~ g + x, d, weights = w); plain <- lm(y ~ g * x, d)
fit <- function(f, family) glm(f, family, d, control = exact)
logit <- fit(h ~ g * x, binomial); gamma <- fit(u ~ g * x, Gamma("log"))
fixed <- fit(spread ~ g * x, negative.binomial(2)); nb <- glm.nb(spread ~ g * x, d, control = exact)
cox <- coxph(Surv(time, event) ~ g * x, d)
classes <- multinom(g ~ x + z, d, reltol = 1e-15, maxit = 1000, trace = FALSE)
glmnet.control(thresh = 1e-18, maxit = 1e7, epsnr = 1e-14, mxitnr = 1000)
path <- glmnet(x, y); cv <- cv.glmnet(x, yes, family = "binomial", foldid = d$fold, lambda = l)
"""


@functools.cache
def m(formula="y ~ g * x", weights="w"):
    return jaxreg.lm(formula, d, weights=weights)


@functools.cache
def glm(formula, family):
    return jaxreg.glm(formula, d, family=family)


def plain():
    return m(weights=None)


def logit():
    return glm("h ~ g * x", "binomial")


def nb():
    return glm("spread ~ g * x", NegativeBinomial())


def cox():
    return glm("Surv(time, event) ~ g * x", "cox")


def path():
    return jaxreg.lasso("y ~ .", d[["y", "x", "z", "u", "w", "k"]])


def cv(**options):
    formula = "h ~ x + z + u + w + k"
    return jaxreg.lasso_cv(formula, d, LAMBDAS, family="binomial", folds="fold", **options)


def net(**options):
    return jaxreg.elastic_net(X, y, LAMBDAS, l1_ratio=0.4, **options).coef.T


def drawn_norms():
    return path().plot_path("l1", ax=Figure().subplots()).lines[1].get_xdata()[:20]


R = {
    "coef(m)": lambda: m().params,
    "coef(summary(m))": lambda: m().table(),
    "vcov(m)": lambda: m().covariance,
    "confint(m)": lambda: m().confint(),
    "confint.default(logit)": lambda: logit().confint(),
    "coef(summary(logit))": lambda: logit().table(),
    'coef(summary(fit(h ~ g * x, binomial("probit"))))': lambda: glm("h ~ g * x", "probit").table(),
    "coef(summary(gamma))": lambda: glm("u ~ g * x", "gamma").table(),
    "coef(summary(fit(count ~ g * x, quasipoisson)))": lambda: glm(
        "count ~ g * x", "quasipoisson"
    ).table(),
    "coef(summary(fixed, dispersion = 1))": lambda: glm(
        "spread ~ g * x", NegativeBinomial(2)
    ).table(),
    "coef(summary(fixed))": lambda: jaxreg.glm(
        "spread ~ g * x", d, family=NegativeBinomial(2), dispersion="pearson"
    ).table(),
    "coef(summary(nb))": lambda: nb().table(),
    "c(nb$theta, nb$SE.theta, AIC(nb))": lambda: [nb().theta, nb().theta_se, nb().aic],
    "coef(summary(cox))[, -2]": lambda: cox().table(),
    'predict(cox, new, reference = "zero")': lambda: cox().predict(rows),
    "cbind(c(t(coef(classes))), c(t(summary(classes)$standard.errors)))": lambda: glm(
        "g ~ x + z", "multinomial"
    ).table()[["estimate", "se"]],
    'predict(plain, new, interval = "prediction")': lambda: (
        plain().predict(rows, interval="prediction").drop(columns="se")
    ),
    'predict(m, new, interval = "prediction", weights = ~w)': lambda: (
        m().predict(rows, interval="prediction", weights="w").drop(columns="se")
    ),
    'predict(logit, new, type = "response")': lambda: logit().predict(rows, scale="response"),
    "residuals(m)": lambda: m().residuals,
    "residuals(logit)": lambda: logit().deviance_residuals,
    "anova(m)[1:3, ]": lambda: m().anova()[:3],
    "anova(m0, m)[2, c(3, 4, 1, 2, 5, 6)]": lambda: jaxreg.anova(m("y ~ g + x"), m()).iloc[1],
    'drop1(m, test = "F")[2, ]': lambda: m().drop1().iloc[1],
    'drop1(logit, test = "Chisq")[2, c(1, 2, 3, 5)]': lambda: (
        logit().drop1()[["df", "deviance", "aic", "p_value"]].iloc[1]
    ),
    "cbind(hatvalues(m), rstandard(m), rstudent(m), cooks.distance(m))": lambda: m().influence(),
    "cbind(hatvalues(logit), rstandard(logit), rstudent(logit), cooks.distance(logit))": lambda: (
        logit().influence()
    ),
    "vif(m0)[, 1]": lambda: m("y ~ g + x").vif().iloc[:, 0],
    'linearHypothesis(m, "gb = gC")[2, 6]': lambda: m().hypothesis("gb = gC").p_value,
    "coeftest(m, vcovHC)[, ]": lambda: m().robust().table(),
    "coeftest(logit, vcovHC)[, ]": lambda: logit().robust().table(),
    "coeftest(m, vcovCL, cluster = ~time, df = length(unique(d$time)) - 1)[, ]": lambda: (
        m().clustered(d.time).table()
    ),
    "coeftest(logit, vcovCL, cluster = ~time)[, ]": lambda: logit().clustered(d.time).table(),
    "model.matrix(y ~ g * x, d)[1:5, -1]": lambda: jaxreg.model_matrix("y ~ g * x", d).X[:5],
}

GLMNET = {
    "path$lambda[1:20]": lambda: jaxreg.lasso(X, y).lambdas[:20],
    "coef(path)[, 1:20]": lambda: path().params.iloc[:, :20],
    "colSums(abs(path$beta))[1:20]": drawn_norms,
    "coef(path, s = 0.5, exact = TRUE, x = x, y = y)": lambda: path().coefficients(0.5),
    "glmnet(x, y, nlambda = 4, lambda.min.ratio = 0.1)$lambda": lambda: (
        jaxreg.lasso(X, y, n_lambdas=4, lambda_min_ratio=0.1).lambdas
    ),
    "glmnet(x, y, alpha = 0.4, lambda = l)$beta": net,
    "coef(glmnet(x, y, alpha = 0, lambda = l))[-1, ]": lambda: (
        jaxreg.ridge(X, y, LAMBDAS, glmnet_scaling=True).coef.T
    ),
    "glmnet(x, y, alpha = 0, lambda = l)$beta": lambda: (
        jaxreg.ridge(X, y, LAMBDAS / y.std()).coef.T
    ),
    "glmnet(x, y, alpha = 0.4, lambda = l, standardize = FALSE, intercept = FALSE)$beta": lambda: (
        net(standardize=False, intercept=False, glmnet_scaling=True)
    ),
    "glmnet(x, y, alpha = 0.4, lambda = l, penalty.factor = c(0, 2, 1, 3, 1), exclude = 5, "
    "lower.limits = -0.1, upper.limits = 2)$beta": lambda: net(
        penalty_factor=[0, 2, 1, 3, np.inf], lower=-0.1, upper=2, glmnet_scaling=True
    ),
    'do.call(cbind, glmnet(x, d$g, "multinomial", lambda = 0.03, type.multinomial = "grouped")'
    "$beta)": lambda: (
        jaxreg.lasso("g ~ x + z + u + w + k", d, 0.03, family=jaxreg.Multinomial(grouped=True))
    ).params[1:],
    "cbind(cv$cvm, cv$cvsd, cv$nzero)": lambda: cv().table()[["mean", "se", "df"]],
    "coef(cv)": lambda: cv().coefficients("1se"),
    'as.numeric(predict(cv, newx, s = "lambda.min", type = "class"))': lambda: (
        cv().predict(rows, scale="class") == "Yes"
    ),
    'cv.glmnet(x, yes, family = "binomial", foldid = d$fold, lambda = l, type.measure = "auc")'
    "$cvm": lambda: cv(measure="auc").table()["mean"],
}
