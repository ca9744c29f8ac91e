# R's model selection on the arrays in the first file, written to the second. See make_selection.py.
suppressMessages({ library(glmnet); library(lars); library(leaps); library(stabs) })
files <- commandArgs(trailingOnly = TRUE)
d <- jsonlite::fromJSON(files[1])
out <- list()

for (method in c("exhaustive", "forward", "backward")) {
  s <- summary(regsubsets(d$X, d$y, weights = d$weights, nvmax = 12, method = method))
  out[[method]] <- list(support = unname(s$which[, -1]), rss = s$rss, cp = s$cp, adj_r2 = s$adjr2)
}

frame <- setNames(data.frame(d$factorial[, 1:7]), c("a", "b", "c", "d", "e", "f", "h"))
frame$g <- factor(d$level)
scope <- ~ a + b + c + d + e + f + h + g + a:g + a:b
stepped <- function(fit, ...) {
  final <- step(fit, trace = 0, ...)
  list(moves = as.character(final$anova$Step[-1]), terms = labels(terms(final)), aic = AIC(final),
       deviance = deviance(final))
}
frame$y <- d$crossed
out$step_both <- stepped(lm(y ~ 1, frame), scope = scope, direction = "both")
frame$y <- d$crossed_yes
out$step_logistic <- stepped(glm(update(scope, y ~ .), binomial, frame), direction = "both")
out$step_proxy <- stepped(lm(d$y ~ 1, data.frame(d$X), weights = d$weights),
                          scope = reformulate(paste0("X", 1:12)), direction = "both")

tight <- list(thresh = 1e-22, maxit = 1e7)
relaxed <- function(y, family, lambda) {
  cv <- do.call(cv.glmnet, list(d$X, y, family = family, lambda = lambda, foldid = d$folds + 1,
                                relax = TRUE, control = tight))
  r <- cv$relaxed
  list(refit = t(unname(as.matrix(coef(cv$glmnet.fit$relaxed)))),
       mean = t(unname(sapply(r$statlist, `[[`, "cvm"))), se = t(unname(sapply(r$statlist, `[[`, "cvsd"))),
       chosen = c(r$lambda.min, r$gamma.min, r$lambda.1se, r$gamma.1se))
}
out$relaxed <- relaxed(d$y, "gaussian", d$lambdas)
out$relaxed_logistic <- relaxed(d$yes, "binomial", d$lambdas / 4)

budget <- c(2, 0.01, 5, 0.5)
path <- lars(d$X, d$y, normalize = FALSE)
out$lars <- list(budget = budget, coef = unname(coef(path, s = budget, mode = "norm")))

bounds <- expand.grid(threshold = c(0.6, 0.75, 0.9), q = 2:3)
bound <- function(assumption) mapply(function(threshold, q) {
  stabsel_parameters(p = 12, cutoff = threshold, q = q, B = 50, assumption = assumption)$PFER
}, bounds$threshold, bounds$q)
out$stabs <- c(bounds, list(none = bound("none"), unimodal = bound("unimodal")))

jsonlite::write_json(out, files[2], digits = 12, auto_unbox = TRUE)
