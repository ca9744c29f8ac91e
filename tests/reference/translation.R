# Evaluates the expressions in the first argument's JSON file; see make_translation.py.
for (package in c("car", "glmnet", "lmtest", "MASS", "nnet", "sandwich", "survival")) {
  suppressMessages(library(package, character.only = TRUE))
}
paths <- commandArgs(trailingOnly = TRUE)
asked <- jsonlite::fromJSON(paths[1], simplifyDataFrame = FALSE)
d <- as.data.frame(asked$training, check.names = FALSE)
new <- as.data.frame(asked$new, check.names = FALSE)
icuSetCollate(locale = "en_US")  # the order of levels, whatever the locale here

eval(parse(text = asked$setup))
by_row <- function(text) c(t(as.matrix(eval(parse(text = text), globalenv()))))
jsonlite::write_json(sapply(asked$expressions, by_row, simplify = FALSE), paths[2], digits = I(10))
