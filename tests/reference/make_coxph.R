# Stores survival::coxph's results on seeded data: `Rscript tests/reference/make_coxph.R`.
library(survival)
set.seed(1)
n <- 80
X <- matrix(round(rnorm(3 * n), 2), n)
stop <- ceiling(8 * rexp(n, exp(X %*% c(0.6, -0.4, 0)))) + 1
data <- list(
  X = X, start = pmax(stop - sample(8, n, TRUE), 0), stop = stop, event = rbinom(n, 1, 0.75),
  group = sample(c("north", "south"), n, TRUE), weights = round(runif(n, 0.5, 2), 1),
  offset = round(rnorm(n, sd = 0.3), 2), times = c(3, 5.5, 10)
)

frame <- with(data, data.frame(X, start, stop, event, group, weights, off = offset))
summarise <- function(fit) {
  origin <- data.frame(X1 = 0, X2 = 0, X3 = 0, off = 0)
  curves <- summary(survfit(fit, newdata = origin), times = data$times, extend = TRUE)
  list(
    coef = unname(coef(fit)), cumulative_hazard = matrix(curves$cumhaz, ncol = 3, byrow = TRUE),
    concordance = unname(concordance(fit)$concordance)
  )
}
control <- coxph.control(eps = 1e-11, toler.chol = 1e-13)
results <- list()
for (ties in c("efron", "breslow")) {
  results[[ties]] <- list(
    simple = summarise(coxph(Surv(stop, event) ~ X1 + X2 + X3, frame, ties = ties, control = control)),
    full = summarise(coxph(
      Surv(start, stop, event) ~ X1 + X2 + X3 + strata(group) + offset(off), frame,
      weights = weights, ties = ties, control = control
    ))
  )
}
here <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
jsonlite::write_json(c(data, results), file.path(here, "coxph.json"), digits = I(15), auto_unbox = TRUE)
