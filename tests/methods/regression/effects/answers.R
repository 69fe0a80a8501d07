# R's standardised risks and means for test_effects.py, on the pooled rows. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.effects import trial; trial().to_csv('trial.csv')"
#   Rscript tests/methods/regression/effects/answers.R trial.csv > tests/methods/regression/effects/answers.json
# Every gradient is a numerical one of R's own predictions, and a site's intercept is an ordinary coefficient.
suppressMessages({library(sandwich); library(MASS); library(lme4); library(jsonlite)})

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

# The means of any `by_row(parameters)`, by the delta method and the sampling of the covariates.
by_delta_method <- function(by_row, parameters, covariance, cluster = trial$row) {
  means <- unname(colMeans(by_row(parameters)))
  gradient <- jacobian(function(at) colMeans(by_row(at)), parameters)
  deviations <- sweep(by_row(parameters), 2, means) / length(cluster)
  figures(means, gradient %*% covariance %*% t(gradient) + crossprod(rowsum(deviations, cluster)))
}

by_arm <- function(predict_at) function(at) sapply(levels(trial$arm), function(arm) predict_at(at, with_level(trial, "arm", arm)))

middle_grade <- function() {
  trial$decades <- trial$age / 10 - 6  # polr's Hessian is numerical, and needs columns of a usual size.
  fit <- polr(factor(grade) ~ decades + arm, trial, Hess = TRUE, control = list(reltol = 1e-14))
  by_delta_method(by_arm(function(at, rows) {
    fit$coefficients[] <- at[1:3]
    fit$zeta[] <- at[4:5]
    predict(fit, transform(rows, decades = age / 10 - 6), type = "probs")[, 2]
  }), c(coef(fit), fit$zeta), vcov(fit))
}

negative_binomial <- function() {
  fit <- glm.nb(falls ~ age + arm + offset(log(years)), trial)
  by_delta_method(by_arm(function(at, rows) exp(model.matrix(~ age + arm, rows) %*% at)), coef(fit), vcov(fit))
}

# The parameters are lme4's Cholesky factor and then the fixed effects. Their covariance is from its own Hessian.
mixed <- function(formula, family, nodes, random_columns, cluster = trial$row) {
  fit <- glmer(formula, trial, family, nAGQ = nodes, control = glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-10)))
  theta <- getME(fit, "theta")
  z <- seq(-8, 8, 0.1)
  by_delta_method(by_arm(function(at, rows) {
    Z <- model.matrix(random_columns, rows)
    root <- diag(ncol(Z))
    root[lower.tri(root, diag = TRUE)] <- at[seq_along(theta)]
    fixed <- c(model.matrix(~ bmi_sd + arm, rows) %*% at[-seq_along(theta)])
    family()$linkinv(fixed + outer(sqrt(rowSums((Z %*% root)^2)), z)) %*% (0.1 * dnorm(z))
  }), c(theta, fixef(fit)), solve(fit@optinfo$derivs$Hessian / 2), cluster)
}

linear_mixed <- function() {
  fit <- lmer(weight ~ age + arm + (1 | patient), trial)
  by_row <- by_arm(function(at, rows) model.matrix(~ age + arm, rows) %*% at)
  by_delta_method(by_row, fixef(fit), as.matrix(vcov(fit)), trial$patient)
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
  `poisson by site` = standardised(update(falls, ~ . + site), poisson, "arm", cluster = "row"),
  ordinal = middle_grade(),
  `negative binomial` = negative_binomial(),
  `linear mixed` = linear_mixed(),
  `random intercept` = mixed(relapsed ~ bmi_sd + arm + (1 | ward), binomial, 25, ~1, trial$ward),
  `random slope` = mixed(visits ~ bmi_sd + arm + (1 + bmi_sd | ward), poisson, 1, ~bmi_sd, trial$ward)
)
cat(toJSON(answers, digits = 10, pretty = TRUE), "\n")
