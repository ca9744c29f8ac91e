# Evaluates the formulas in the first argument's JSON file; see make_formulas.py.
suppressMessages({
  library(splines)
  library(survival)
})
paths <- commandArgs(trailingOnly = TRUE)
asked <- jsonlite::fromJSON(paths[1], simplifyDataFrame = FALSE)
d <- as.data.frame(asked$training, check.names = FALSE)
new <- as.data.frame(asked$new, check.names = FALSE)
options(width = 200)
icuSetCollate(locale = "en_US")  # the order of levels, whatever the locale here

columns <- function(X) X[, colnames(X) != "(Intercept)", drop = FALSE]
design <- function(text) {
  frame <- model.frame(as.formula(text), d, drop.unused.levels = TRUE)
  form <- delete.response(terms(frame))
  X <- model.matrix(form, frame)
  again <- suppressWarnings(
    model.frame(form, rbind(d, new), xlev = .getXlevels(form, frame), na.action = na.pass)
  )
  list(
    names = I(colnames(columns(X))), terms = I(attr(form, "term.labels")),
    assign = I(attr(X, "assign")[colnames(X) != "(Intercept)"]),
    intercept = attr(form, "intercept"), n = nrow(X), first = head(columns(X), 6),
    sums = I(colSums(columns(X) * seq_len(nrow(X)))),
    new = tail(columns(model.matrix(form, again, attr(X, "contrasts"))), nrow(new))
  )
}

plain <- function(table) unname(as.matrix(table))
fit <- function(case) {
  form <- as.formula(case$formula)
  d$h <- factor(d$h)
  d$prior <- if (is.null(case$weights)) 1 else d[[case$weights]]
  if (is.null(case$family)) {
    model <- if (is.null(case$weights)) lm(form, d) else lm(form, d, weights = prior)
    test <- "F"
    bands <- suppressWarnings(predict(model, new, interval = "prediction", weights = new$w))
  } else {
    model <- glm(form, case$family, d, control = glm.control(1e-14, 100))
    test <- if (case$family == "quasibinomial") "F" else "Chisq"
    bands <- with(predict(model, new, type = "response", se.fit = TRUE), cbind(fit, se.fit))
  }
  list(
    printed = capture.output(summary(model)), anova = plain(anova(model, test = test)),
    drop1 = plain(drop1(model, test = test)), bands = unname(bands),
    fitted = unname(fitted(model)), cooks = unname(cooks.distance(model)), aic = AIC(model)
  )
}

cox <- coxph(Surv(time, event) ~ x + g + strata(h), d)
classes <- nnet::multinom(g ~ x + h, d, reltol = 1e-15, maxit = 1000, trace = FALSE)
jsonlite::write_json(
  list(
    matrices = sapply(asked$matrices, design, simplify = FALSE), fits = lapply(asked$fits, fit),
    cox = list(table = plain(coef(summary(cox))), concordance = cox$concordance[["concordance"]],
               anova = plain(anova(cox))),
    multinomial = list(params = plain(coef(classes)), se = plain(summary(classes)$standard.errors))
  ),
  paths[2], digits = I(12), auto_unbox = TRUE, na = "null"
)
