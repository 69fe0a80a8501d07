# glmnet's answers for test_lasso.py. From the repository's root:
#   PYTHONPATH=tests python -c "from methods.regression.test_lasso import noisy; noisy().to_csv('noisy.csv')"
#   Rscript tests/methods/regression/lasso_answers.R noisy.csv > tests/methods/regression/lasso_answers.json
suppressMessages({library(glmnet); library(survival); library(jsonlite); library(MASS)})
glmnet.control(epsnr = 1e-14, mxitnr = 100)

rows <- read.csv(commandArgs(TRUE)[1])
X <- model.matrix(~ age + sex * arm + crp + bmi + n1 + n2 + n3 + n4, rows)[, -1]
colnames(X) <- gsub("(sex|arm)", "\\1=", colnames(X))
lasso <- function(y, family, lambda, ..., columns = X) {
  fit <- glmnet(columns, y, family = family, lambda = lambda, thresh = 1e-16, maxit = 1e7, ...)
  estimates <- as.list(coef(fit)[, 1])
  names(estimates) <- sub("(Intercept)", "(intercept)", names(estimates), fixed = TRUE)
  estimates
}
with_sites <- cbind(X, model.matrix(~site, rows)[, -1])

# The coefficients and theta are fitted in turn.
negative_binomial <- function(y, lambda) {
  theta <- 1
  for (turn in 1:15) {
    estimates <- lasso(y, negative.binomial(theta), lambda, offset = log(rows$years))
    theta <- c(theta.ml(y, rows$years * exp(cbind(1, X) %*% unlist(estimates)), limit = 100, eps = 1e-10))
  }
  estimates
}

# Proximal gradient steps on coxph's score, for standardised columns.
fine_gray <- function(lambda) {
  sds <- sqrt(colMeans(scale(X, scale = FALSE)^2))
  rows$row <- seq_len(nrow(rows))
  by_site <- lapply(split(rows, rows$site), function(at) finegray(Surv(days, factor(cause)) ~ row + site, at, etype = "1"))
  long <- do.call(rbind, by_site)
  Z <- scale(X, scale = sds)[long$row, ]
  b <- rep(0, ncol(X))
  for (step in 1:150) {
    fit <- coxph(Surv(fgstart, fgstop, fgstatus) ~ Z + strata(site), long, weights = fgwt, init = b, iter.max = 0, robust = FALSE)
    moved <- b + 0.8 * colSums(residuals(fit, "score", weighted = TRUE)) / nrow(X)
    b <- sign(moved) * pmax(abs(moved) - 0.8 * lambda, 0)
  }
  as.list(setNames(b / sds, colnames(X)))
}

answers <- list(
  negative_binomial = negative_binomial(rows$falls, 0.05),
  fine_gray = fine_gray(0.03),
  binomial = lasso(rows$died, "binomial", 0.02),
  gaussian = lasso(rows$weight, "gaussian", 20),
  poisson = lasso(rows$falls, "poisson", 0.1, offset = log(rows$years)),
  cox = lasso(Surv(rows$days, rows$event), "cox", 0.03),  # glmnet 4.1 does not converge with strata.
  weighted = lasso(rows$died, "binomial", 0.02, weights = rows$years),
  unscaled = lasso(rows$died, "binomial", 0.02, standardize = FALSE),
  # glmnet scales the penalty's factors to a mean of 1, which its lambda must undo.
  site_intercepts = lasso(rows$falls, "poisson", 0.1 * ncol(X) / ncol(with_sites), offset = log(rows$years),
                          columns = with_sites, penalty.factor = c(rep(1, ncol(X)), 0, 0))[colnames(X)]
)
cat(toJSON(answers, auto_unbox = TRUE, digits = 10, pretty = TRUE), "\n")
