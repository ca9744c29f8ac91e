# Fits each case in the first argument's JSON file to convergence; see make_glmnet.py.
suppressMessages(library(glmnet))
stopifnot(packageVersion("glmnet") >= "5.0")
paths <- commandArgs(trailingOnly = TRUE)
options(warn = 1)

tight <- list(thresh = 1e-24, maxit = 1e8)
glmnet.control(fdev = 0, devmax = 1) # no early stop

run <- function(case) {
  arguments <- case$arguments
  # JSON has no infinity, so these three arrive as text.
  for (name in intersect(names(arguments), c("penalty.factor", "lower.limits", "upper.limits"))) {
    arguments[[name]] <- as.numeric(arguments[[name]])
  }
  arguments$control <- tight
  # glmnet labels its fit at infinity as the first point, so refit on the grid that it reports.
  arguments[["lambda"]] <- do.call(glmnet, arguments)$lambda
  fit <- do.call(glmnet, arguments)
  stopifnot(length(fit$lambda) == arguments$nlambda)
  result <- list(
    lambdas = fit$lambda, coef = t(as.matrix(fit$beta)), intercept = unname(fit$a0),
    dev_ratio = fit$dev.ratio
  )
  for (measure in case$measures) {
    cv <- suppressWarnings(
      do.call(cv.glmnet, c(arguments, list(foldid = case$folds + 1, type.measure = measure)))
    )
    result[[paste0(measure, "_mean")]] <- unname(cv$cvm)
    result[[paste0(measure, "_se")]] <- unname(cv$cvsd)
    result[[paste0(measure, "_chosen")]] <- c(cv$lambda.min, cv$lambda.1se)
  }
  result
}

jsonlite::write_json(lapply(jsonlite::fromJSON(paths[1]), run), paths[2], digits = I(17))
