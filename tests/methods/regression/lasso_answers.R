# glmnet's answers for test_lasso.py. From the repository's root:
#   PYTHONPATH=tests python -c "from methods.regression.test_lasso import noisy; noisy().to_csv('noisy.csv')"
#   Rscript tests/methods/regression/lasso_answers.R noisy.csv > tests/methods/regression/lasso_answers.json
suppressMessages({library(glmnet); library(survival); library(jsonlite)})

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
answers <- list(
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
