# Fits each case in the first argument's JSON file to convergence; see make_glmnet.py.
suppressMessages(library(glmnet))
stopifnot(packageVersion("glmnet") >= "5.0")
paths <- commandArgs(trailingOnly = TRUE)
options(warn = 1)

tight <- list(thresh = 1e-24, maxit = 1e8, epsnr = 1e-14, mxitnr = 1000)
glmnet.control(fdev = 0, devmax = 1) # no early stop

run <- function(case) {
  arguments <- case$arguments
  # JSON has no infinity, so these three arrive as text.
  for (name in intersect(names(arguments), c("penalty.factor", "lower.limits", "upper.limits"))) {
    arguments[[name]] <- as.numeric(arguments[[name]])
  }
  arguments$control <- tight
  if (identical(arguments$family, "cox")) arguments$y <- survival::Surv(arguments$y[, 1], arguments$y[, 2])
  # glmnet labels its fit at infinity as the first point, so refit on the grid that it reports.
  arguments[["lambda"]] <- do.call(glmnet, arguments)$lambda
  fit <- do.call(glmnet, arguments)
  stopifnot(length(fit$lambda) == arguments$nlambda)
  by_lambda <- function(beta) t(as.matrix(beta))
  several <- is.list(fit$beta)
  result <- list(
    lambdas = fit$lambda, dev_ratio = fit$dev.ratio,
    coef = if (several) simplify2array(lapply(fit$beta, by_lambda)) else by_lambda(fit$beta),
    intercept = if (several) t(fit$a0) else if (is.null(fit$a0)) 0 * fit$lambda else unname(fit$a0)
  )
  for (measure in case$measures) {
    cv <- suppressWarnings(
      do.call(cv.glmnet, c(arguments, list(foldid = case$folds + 1, type.measure = sub("concordance", "C", measure))))
    )
    result[[paste0(measure, "_mean")]] <- unname(cv$cvm)
    result[[paste0(measure, "_se")]] <- unname(cv$cvsd)
    result[[paste0(measure, "_chosen")]] <- c(cv$lambda.min, cv$lambda.1se)
  }
  result
}

jsonlite::write_json(lapply(jsonlite::fromJSON(paths[1]), run), paths[2], digits = I(17))
