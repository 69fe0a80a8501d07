# mice's answers on the pooled rows, for test_chains.py. It needs lme4, pan and nnet too. From the repository's root:
#   python tests/kit/chained.py FOLDER && Rscript tests/methods/regression/imputation/chains_answers.R FOLDER
suppressMessages({library(mice); library(lme4)})
folder <- commandArgs(TRUE)[1]
rows_of <- function(name, columns) {
  rows <- read.csv(file.path(folder, paste0(name, ".csv")), na.strings = "", stringsAsFactors = TRUE)
  if ("crp" %in% columns) rows$crp <- log(rows$crp)
  rows[columns]
}

# Rubin's rules. With `cluster`, the two-level methods take that column for the random intercepts.
pooled <- function(rows, methods, model, m, sweeps, cluster = NULL) {
  method <- setNames(rep("", ncol(rows)), names(rows))
  method[names(methods)] <- methods
  predictors <- make.predictorMatrix(rows)
  if ("mean_score" %in% names(rows)) predictors["bmi", "score"] <- 0  # They are one column, once averaged.
  if (!is.null(cluster)) {
    rows[[cluster]] <- as.integer(rows[[cluster]])
    predictors[names(methods), cluster] <- -2
  }
  imputed <- mice(rows, m, method, predictors, maxit = sweeps, seed = 1, printFlag = FALSE)
  fits <- lapply(complete(imputed, "all"), model)
  estimates <- sapply(fits, function(fit) if (isS4(fit)) fixef(fit) else coef(fit))
  within <- rowMeans(sapply(fits, function(fit) diag(as.matrix(vcov(fit)))))
  slopes <- rownames(estimates) != "(Intercept)"
  errors <- sqrt(within + (1 + 1 / m) * apply(estimates, 1, var))
  list(terms = rownames(estimates)[slopes], estimates = rowMeans(estimates)[slopes], errors = errors[slopes])
}

# mice's 2l.bin gives every site a fresh intercept, whatever was observed there, which widens the errors. This draws
# each from its conditional distribution, as 2l.lmer does. The site is the first column, and one fit serves all chains.
fitted_once <- NULL
mice.impute.2l.conditional <- function(y, ry, x, wy = !ry, ...) {
  site <- x[, 1]
  X <- cbind(1, x[, -1])
  if (is.null(fitted_once)) fitted_once <<- glmer(y ~ 0 + X + (1 | site), family = binomial, subset = ry)
  fixed <- X %*% MASS::mvrnorm(1, fixef(fitted_once), as.matrix(vcov(fitted_once)))
  df <- length(unique(site[ry])) - 1
  variance <- VarCorr(fitted_once)$site[1] * (df + 1) / rchisq(1, df)
  grid <- seq(-5, 5, length.out = 201) * sqrt(variance)
  effects <- sapply(seq_len(max(site)), function(one) {
    seen <- ry & site == one
    density <- sapply(grid, function(u) sum(dbinom(y[seen], 1, plogis(fixed[seen] + u), log = TRUE))) - grid^2 / variance / 2
    sample(grid, 1, prob = exp(density - max(density)))
  })
  rbinom(sum(wy), 1, plogis(fixed + effects[site])[wy])
}

answers <- list()

name <- "every kind of column"
rows <- rows_of(name, c("site", "died", "age", "sbp", "crp", "smoker", "stage"))
rows$smoker <- factor(rows$smoker)
answers[[name]] <- pooled(
  rows, c(sbp = "norm", crp = "norm", smoker = "logreg", stage = "polyreg"),
  function(rows) glm(died ~ age + sbp + crp + smoker + stage, binomial, rows), m = 100, sweeps = 5
)

name <- "a site lacks a measurement"
answers[[name]] <- pooled(
  rows_of(name, c("site", "score", "age", "sbp", "crp")), c(sbp = "2l.lmer", crp = "2l.lmer"),
  function(rows) lm(score ~ age + sbp + crp, rows), m = 100, sweeps = 4, cluster = "site"
)

name <- "a site lacks two classes"
rows <- rows_of(name, c("site", "died", "age", "sbp", "smoker"))
rows[c("age", "sbp")] <- list(rows$age / 10 - 6, rows$sbp / 10 - 13)  # as glmer wants them
answers[[name]] <- pooled(
  rows, c(smoker = "2l.conditional"), function(rows) glm(died ~ I(10 * age) + I(10 * sbp) + smoker, binomial, rows),
  m = 200, sweeps = 1, cluster = "site"
)

name <- "visits"
rows <- rows_of(name, c("patient", "score", "age", "bmi", "sbp"))
rows$mean_score <- ave(rows$score, rows$patient)
answers[[name]] <- pooled(
  rows, c(sbp = "2l.pan", bmi = "2lonly.norm"), function(rows) lmer(score ~ age + bmi + sbp + (1 | patient), rows),
  m = 60, sweeps = 4, cluster = "patient"
)

jsonlite::write_json(answers, "tests/methods/regression/imputation/chains_answers.json", digits = 6, pretty = TRUE)
