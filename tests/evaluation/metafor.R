# metafor's answers for test_meta_analysis.py. From the repository's root:
#   Rscript tests/evaluation/metafor.R > tests/evaluation/metafor.json
library(metafor)
library(jsonlite)

set.seed(1)
settings <- expand.grid(sites = c(2, 3, 4, 7, 25), tau = c(0, 0.1, 0.5, 3), unevenness = c(0.2, 1, 2))
answer <- function(sites, tau, unevenness) {
  errors <- signif(0.25 * exp(rnorm(sites, 0, unevenness)), 3)
  estimates <- signif(rnorm(sites, 0.4, sqrt(tau^2 + errors^2)), 4)
  # By default, Fisher's scoring stops once tau² moves by under 1e-5, and its full steps may never settle.
  fit <- rma(estimates, sei = errors, test = "knha", control = list(threshold = 1e-12, stepadj = 0.5, maxiter = 1e4))
  predicted <- predict(fit)
  figures <- c(fit$b, fit$se, fit$ci.lb, fit$ci.ub, predicted$pi.lb, predicted$pi.ub, fit$pval, fit$tau2, fit$I2 / 100)
  toJSON(list(estimates = estimates, errors = errors, figures = figures), digits = I(8))
}
cat("[\n", paste(do.call(mapply, c(answer, settings)), collapse = ",\n"), "\n]\n", sep = "")
