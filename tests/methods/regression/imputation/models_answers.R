# mice's answers on the pooled rows, for test_models.py. From tests/:
#   python -m kit.chained_models FOLDER && Rscript methods/regression/imputation/models_answers.R FOLDER
suppressMessages({library(mice); library(lme4); library(nnet)})
folder <- commandArgs(TRUE)[1]
M <- 200

rows_of <- function(name, columns) {
  read.csv(file.path(folder, paste0(name, ".csv")), na.strings = "", stringsAsFactors = TRUE)[columns]
}

# Rubin's rules. `model` returns one completed table's slopes and their variances. The site is a factor.
pooled <- function(rows, model) {
  if (anyNA(rows$smoker)) rows$smoker <- factor(rows$smoker)
  methods <- c("norm", "logreg", "polyreg", "polr")
  imputed <- mice(rows, M, defaultMethod = methods, seed = 1, printFlag = FALSE)
  fits <- lapply(complete(imputed, "all"), model)
  estimates <- do.call(cbind, lapply(fits, `[[`, "estimates"))
  within <- rowMeans(do.call(cbind, lapply(fits, `[[`, "variances")))
  list(estimates = rowMeans(estimates), errors = sqrt(within + (1 + 1 / M) * apply(estimates, 1, var)))
}

slopes <- function(estimates, covariance) {
  is_slope <- !grepl("Intercept", rownames(covariance))
  list(estimates = estimates[is_slope], variances = diag(covariance)[is_slope])
}

answers <- list()

rows <- rows_of("three classes", c("site", "grade", "age", "sbp", "smoker"))
answers[["three classes"]] <- pooled(rows, function(rows) {
  fit <- multinom(grade ~ I(age - 60) + I(sbp - 130) + smoker, rows, trace = FALSE, Hess = TRUE)
  slopes(c(t(coef(fit))), vcov(fit))
})

rows <- rows_of("logistic mixed", c("site", "died", "age", "sbp", "smoker"))
answers[["logistic mixed"]] <- pooled(rows, function(rows) {
  fit <- glmer(died ~ I(age / 10 - 6) + I(sbp / 10 - 13) + smoker + (1 | site), rows, binomial)
  units <- c(1, 0.1, 0.1, 1)
  slopes(fixef(fit) * units, as.matrix(vcov(fit)) * outer(units, units))
})

# The weights of the ATE. Each row's influence allows for the estimated score (Lunceford and Davidian, 2004).
rows <- rows_of("propensity", c("site", "died", "age", "sbp", "crp", "smoker"))
rows$crp <- log(rows$crp)
answers[["propensity"]] <- pooled(rows, function(rows) {
  score <- glm(smoker ~ age + sbp + crp, binomial, rows)
  chance <- fitted(score)
  weight <- ifelse(rows$smoker == 1, 1 / chance, 1 / (1 - chance))
  fit <- glm(died ~ smoker, quasibinomial, rows, weights = weight)
  X <- model.matrix(fit)
  Z <- model.matrix(score)
  scores <- X * weight * (rows$died - fitted(fit))
  of_score <- (Z * (rows$smoker - chance)) %*% vcov(score)
  corrected <- scores + of_score %*% crossprod(Z * (chance - rows$smoker), scores)
  influence <- corrected %*% solve(crossprod(X * weight * fitted(fit) * (1 - fitted(fit)), X))
  slopes(coef(fit), crossprod(influence))
})

jsonlite::write_json(answers, "methods/regression/imputation/models_answers.json", digits = 6, pretty = TRUE)
