# Fits the data in the first argument's JSON file; see make_inference.py.
suppressMessages({
  library(car)
  library(lmtest)
  library(sandwich)
  library(survival)
})
paths <- commandArgs(trailingOnly = TRUE)
d <- jsonlite::fromJSON(paths[1])
rows <- d[c("X", "weights", "offset", "groups", "classes", "survival")]
rows <- do.call(data.frame, lapply(rows, function(x) if (is.matrix(x)) I(x) else x))
tight <- glm.control(epsilon = 1e-15, maxit = 200)
contrast <- function(q) rbind(c(1, -1, rep(0, q - 2)), c(rep(0, q - 2), 1, 1))

shared <- function(fit) {
  table <- summary(fit)$coefficients
  list(
    params = table[, 1], se = table[, 2], statistic = table[, 3], p_value = table[, 4],
    df_resid = df.residual(fit), deviance = deviance(fit), covariance = vcov(fit, complete = FALSE),
    leverage = hatvalues(fit), standardized = rstandard(fit), studentized = rstudent(fit),
    cooks_distance = cooks.distance(fit), pearson_residuals = residuals(fit, "pearson"),
    log_likelihood = c(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
    HC0 = vcovHC(fit, "HC0"), HC1 = vcovHC(fit, "HC1"), HC2 = vcovHC(fit, "HC2"),
    HC3 = vcovHC(fit, "HC3"), clustered = vcovCL(fit, cluster = d$groups),
    newey_west = NeweyWest(fit, lag = 3, prewhite = FALSE)
  )
}

linear <- function(X, w, intercept = TRUE) {
  y <- d$gaussian
  fit <- if (intercept) lm(y ~ X, weights = w) else lm(y ~ X - 1, weights = w)
  s <- summary(fit)
  new <- list(X = d$X_new)
  c(shared(fit), list(
    sigma = s$sigma, r2 = s$r.squared, adj_r2 = s$adj.r.squared, f_statistic = s$fstatistic[1],
    confint = na.omit(confint(fit, level = 0.9)),
    press = sum(rstandard(fit, type = "predictive")^2),
    confidence = suppressWarnings(predict(fit, new, interval = "confidence")),
    prediction = suppressWarnings(predict(fit, new, interval = "prediction", weights = 1:7))
  ))
}

tests <- function() {
  y <- d$gaussian
  X <- d$X
  full <- lm(y ~ X)
  table <- anova(lm(y ~ X[, 1]), lm(y ~ X[, 1:3]), full)
  f_test <- function(...) unlist(linearHypothesis(full, contrast(6), c(1, 0), ...)[2, c("F", "Pr(>F)")])
  design <- model.matrix(full)
  list(
    anova = as.matrix(table)[-1, ], hypothesis = f_test(), hypothesis_hc3 = f_test(white.adjust = "hc3"),
    overall_hc3 = waldtest(full, vcov = vcovHC(full))$F[2],
    likelihood_ratio = unlist(lrtest(lm(y ~ X[, 1]), full)[2, 4:5]),
    vif = vif(lm(y ~ ., data.frame(X))),
    gvif = vif(lm(y ~ X[, 1] + X[, 2] + X[, 3] + factor(X[, 4] + 2 * X[, 5]))),
    condition = kappa(design, exact = TRUE),
    condition_scaled = kappa(scale(design, FALSE, sqrt(colSums(design^2))), exact = TRUE),
    two_way = vcovCL(full, cluster = cbind(d$groups, d$trials)),
    durbin_watson = durbinWatsonTest(residuals(full)),
    breusch_pagan = unlist(bptest(full)[c("statistic", "parameter", "p.value")]),
    holm = p.adjust(c(d$p_values, NA), "holm")[1:12], BH = p.adjust(c(d$p_values, NA), "BH")[1:12]
  )
}

generalised <- function(y, family, w = d$weights, test = "Chisq", dispersion = NULL) {
  frame <- data.frame(y = y, o = d$offset, w = w)
  frame$X <- d$X
  # R's weights are those of the step before the last, so start again from the optimum.
  settled <- function(formula) {
    start <- coef(glm(formula, family, frame, weights = w, control = tight))
    for (turn in 1:30) {
      fit <- glm(formula, family, frame, weights = w, control = tight, start = start)
      start <- coef(fit)
    }
    fit
  }
  fit <- settled(y ~ X + offset(o))
  table <- anova(settled(y ~ X[, 1] + offset(o)), fit, test = test, dispersion = dispersion)
  new <- predict(
    fit, list(X = d$X_new, o = d$offset[1:7]), "response", se.fit = TRUE, dispersion = dispersion
  )
  result <- c(shared(fit), list(
    null_deviance = fit$null.deviance, df_null = fit$df.null, fitted = fitted(fit),
    dispersion = summary(fit, dispersion = dispersion)$dispersion,
    deviance_residuals = residuals(fit), working_residuals = residuals(fit, "working"),
    anova_p = table[2, ncol(table)], mean = new$fit, mean_se = new$se.fit
  ))
  if (!is.null(dispersion)) {
    # Only `summary` can be told the dispersion.
    result[c("params", "se", "statistic", "p_value")] <-
      asplit(summary(fit, dispersion = dispersion)$coefficients, 2)
    result[c("covariance", "standardized", "studentized", "cooks_distance")] <- NULL
  }
  result[!vapply(result, anyNA, TRUE)]
}

tweedie <- quasi(link = "log", variance = list(
  name = "mu^1.5", varfun = function(mu) mu^1.5, validmu = function(mu) all(mu > 0),
  dev.resids = function(y, mu, wt) 4 * wt * (sqrt(y) - sqrt(mu))^2 / sqrt(mu),
  initialize = expression(n <- rep(1, nobs), mustart <- y + 0.1)
))

cox <- function(formula, ties) {
  fit <- coxph(
    formula, rows, weights = weights, ties = ties, robust = FALSE,
    control = coxph.control(eps = 1e-13, toler.chol = 1e-14)
  )
  table <- summary(fit)$coefficients
  list(
    params = table[, 1], se = table[, 3], p_value = table[, 5], log_likelihood = fit$loglik[2],
    aic = AIC(fit), bic = BIC(fit), overall = summary(fit)$logtest[1], residuals = residuals(fit)
  )
}

multinomial <- function() {
  # The Poisson form of the same likelihood converges far more tightly than nnet's optimiser.
  n <- nrow(d$X)
  design <- cbind(kronecker(diag(3)[, -1], cbind(1, d$X)), kronecker(rep(1, 3), diag(n)))
  counts <- 1 * (rep(d$classes, 3) == rep(0:2, each = n))
  fit <- glm(counts ~ design - 1, poisson, weights = rep(d$weights, 3), control = tight)
  table <- summary(update(fit, start = coef(fit)))$coefficients[1:12, ]
  peer <- nnet::multinom(factor(classes) ~ X, rows, weights, trace = FALSE, reltol = 1e-15, maxit = 1e4)
  list(
    params = matrix(table[, 1], 6), se = matrix(table[, 2], 6), p_value = matrix(table[, 4], 6),
    aic = AIC(peer), bic = BIC(peer), deviance = deviance(peer), fitted = matrix(fitted(fit), n)
  )
}

estimated_theta <- function() {
  frame <- data.frame(y = d$count, o = d$offset, w = d$weights)
  frame$X <- d$X
  control <- glm.control(epsilon = 1e-13, maxit = 200)
  fit <- MASS::glm.nb(y ~ X + offset(o), frame, w, control = control)
  smaller <- MASS::glm.nb(y ~ X[, 1] + offset(o), frame, w, control = control)
  table <- summary(fit)$coefficients
  list(
    params = table[, 1], se = table[, 2], theta = fit$theta, theta_se = fit$SE.theta,
    aic = AIC(fit), deviance = deviance(fit), anova_p = anova(smaller, fit)[2, "Pr(Chi)"]
  )
}

results <- list(
  theta = estimated_theta(),
  plain = linear(d$X, NULL), weighted = linear(d$X, d$weights),
  origin = linear(d$X, d$weights, FALSE), aliased = linear(d$X_aliased, d$weights), tests = tests(),
  gaussian = generalised(d$gaussian, gaussian(), test = "F"),
  logistic = generalised(d$binary, binomial(), d$trials),
  proportions = generalised(d$proportion, binomial(), d$trials),
  probit = generalised(d$proportion, binomial("probit"), d$trials),
  poisson = generalised(d$count, poisson()),
  quasipoisson = generalised(d$count, quasipoisson(), test = "F"),
  gamma = generalised(d$amount, Gamma("log"), test = "F"),
  negative_binomial = generalised(d$count, MASS::negative.binomial(3), dispersion = 1),
  tweedie = generalised(d$claims, tweedie, test = "F"),
  efron = cox(Surv(survival[, 2], survival[, 3]) ~ X + offset(offset), "efron"),
  breslow = cox(
    Surv(survival[, 1], survival[, 2], survival[, 3]) ~ X + strata(groups %% 2), "breslow"
  ),
  multinomial = multinomial(),
  tails = list(chi_squared = pchisq(1e7 + sqrt(2e7) * c(-30, -8, -5, -1), 1e7))
)
bare <- function(x) if (is.matrix(x)) matrix(c(x), nrow(x)) else as.numeric(x)
jsonlite::write_json(lapply(results, lapply, bare), paths[2], digits = I(17))
