# R's standardised risks and means for test_effects.py, on the pooled rows. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.effects import trial; trial().to_csv('trial.csv')"
#   Rscript tests/methods/regression/effects/answers.R trial.csv > tests/methods/regression/effects/answers.json
# Every gradient is a numerical one of R's own predictions, and a site's intercept is an ordinary coefficient.
suppressMessages({library(sandwich); library(jsonlite)})

trial <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
trial$one <- 1
trial$row <- seq_len(nrow(trial))
trial$patient <- paste(trial$site, trial$patient)

jacobian <- function(f, at) {
  sapply(seq_along(at), function(j) {
    step <- replace(0 * at, j, 1e-6)
    (f(at + step) - f(at - step)) / 2e-6
  })
}

# The means under each level, then the differences and the log ratios, each with its standard error.
figures <- function(means, covariance) {
  against_first <- cbind(-1, diag(length(means) - 1))
  errors <- function(contrasts) sqrt(diag(contrasts %*% covariance %*% t(contrasts)))
  list(
    mean = means, mean_error = sqrt(diag(covariance)),
    difference = I(c(against_first %*% means)), difference_error = I(errors(against_first)),
    log_ratio = I(c(against_first %*% log(means))), log_ratio_error = I(errors(against_first %*% diag(1 / means)))
  )
}

with_level <- function(rows, column, level) {
  rows[[column]][] <- level
  rows$years <- 1
  rows
}

standardised <- function(formula, family, column, weights = "one", cluster = NULL, correction = 1, rows = trial) {
  rows$weights <- rows[[weights]]
  fit <- glm(formula, family, rows, weights = weights, control = list(epsilon = 1e-14))
  by_row <- function(beta) {
    fit$coefficients <- beta
    sapply(sort(unique(rows[[column]])), function(level) predict(fit, with_level(rows, column, level), type = "response"))
  }
  shares <- rows$weights / sum(rows$weights)
  means_at <- function(beta) colSums(shares * by_row(beta))
  means <- unname(means_at(coef(fit)))
  gradient <- jacobian(means_at, coef(fit))
  deviations <- shares * sweep(by_row(coef(fit)), 2, means)
  if (is.null(cluster)) return(figures(means, gradient %*% vcov(fit) %*% t(gradient) + crossprod(deviations)))
  influences <- deviations + estfun(fit) %*% bread(fit) %*% t(gradient) / nrow(rows)
  figures(means, correction * crossprod(rowsum(influences, rows[[cluster]])))
}

n <- nrow(trial)
clusters <- length(unique(trial$patient))
falls <- falls ~ age + arm * sex + offset(log(years))
answers <- list(
  binomial = standardised(died ~ age * arm + sex, binomial, "arm"),
  `zero or one` = standardised(died ~ age * smokes + arm, binomial, "smokes"),
  gaussian = standardised(weight ~ age * arm + sex, gaussian, "arm"),
  poisson = standardised(falls, poisson, "arm", cluster = "row"),
  frequencies = standardised(died ~ age * arm + sex, binomial, "arm", rows = trial[rep(trial$row, trial$copies), ]),
  sampled = standardised(died ~ age * arm + sex, quasibinomial, "arm", "sampled", "row"),
  clustered = standardised(
    died ~ age * arm + sex, binomial, "arm", cluster = "patient", correction = clusters / (clusters - 1) * (n - 1) / (n - 7)
  ),
  `binomial by site` = standardised(died ~ age * arm + sex + site, binomial, "arm"),
  `gaussian by site` = standardised(weight ~ age * arm + sex + site, gaussian, "arm"),
  `poisson by site` = standardised(update(falls, ~ . + site), poisson, "arm", cluster = "row")
)
cat(toJSON(answers, digits = 10, pretty = TRUE), "\n")
