# R's answers for test_weighted_fits.py. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.confounded import confounded; confounded().to_csv('cohort.csv')"
#   Rscript tests/methods/regression/propensity/answers.R cohort.csv > tests/methods/regression/propensity/answers.json
# The stacked sandwich is the infinitesimal jackknife of both fits together, which is found here by numerical
# differences in each patient's weight.
suppressMessages({library(survival); library(survey); library(jsonlite)})

cohort <- read.csv(commandArgs(TRUE)[1])
cohort$patient <- (seq_len(nrow(cohort)) - 1) %/% 2
score <- treated ~ age + sex + stage + log(crp)
tight <- list(epsilon = 1e-14, maxit = 50)
a <- cohort$treated

weights_of <- function(Z, base, estimand) {
  p <- glm.fit(Z, a, base, family = quasibinomial(), control = tight)$fitted.values
  base * switch(estimand, ate = ifelse(a, 1 / p, 1 / (1 - p)), att = ifelse(a, 1, p / (1 - p)), ato = ifelse(a, 1 - p, p))
}
# The treatment's coefficient, and the standardised difference between the two treatments.
by_glm <- function(formula, family) {
  X <- model.matrix(formula, cohort)
  under <- lapply(0:1, function(level) model.matrix(formula, transform(cohort, treated = level)))
  y <- cohort[[all.vars(formula)[1]]]
  function(w) {
    beta <- glm.fit(X, y, w, family = family, control = tight)$coefficients
    means <- sapply(under, function(X) weighted.mean(family$linkinv(X %*% beta), w))
    c(beta[["treated"]], means[2] - means[1])
  }
}
# The log hazard ratio, and the difference of the risks by day 400. Each stratum has its own baseline hazard.
by_cox <- function(strata) function(w) {
  same_stratum <- outer(strata, strata, "==")
  beta <- coxph.fit(cbind(as.numeric(a)), Surv(cohort$days, cohort$event), factor(strata), NULL, NULL,
                    coxph.control(eps = 1e-11, toler.chol = 1e-13), w, "efron", NULL, resid = FALSE)$coefficients
  at_risk <- (outer(cohort$days, cohort$days, "<=") & same_stratum) %*% (w * exp(beta * a))
  hazard <- same_stratum %*% (w * cohort$event * (cohort$days <= 400) / at_risk)
  c(beta, weighted.mean(exp(-hazard) - exp(-hazard * exp(beta)), w))
}

stacked <- function(fit, estimand = "ate", formula = score, base = rep(1, nrow(cohort)), units = seq_along(a)) {
  Z <- model.matrix(formula, cohort)
  estimates <- fit(weights_of(Z, base, estimand))
  step <- 1e-6
  moves <- sapply(unique(units), function(unit) fit(weights_of(Z, base * (1 + step * (units == unit)), estimand)))
  list(estimates = estimates, errors = sqrt(rowSums(((moves - estimates) / step)^2)))
}
answers <- list(
  "gaussian ate" = stacked(by_glm(sbp ~ treated, gaussian())),
  "gaussian att" = stacked(by_glm(sbp ~ treated, gaussian()), "att"),
  "binomial ato" = stacked(by_glm(died ~ treated * sex + age, quasibinomial()), "ato"),
  "binomial by site" = stacked(by_glm(died ~ treated + age + site, quasibinomial()), "att", update(score, ~ . + site)),
  "poisson survey" = stacked(by_glm(falls ~ treated, quasipoisson()), base = cohort$w, units = cohort$patient),
  "cox ate" = stacked(by_cox(cohort$site)),
  "cox shared" = stacked(by_cox(rep(1, nrow(cohort)))),
  "cox by site" = stacked(by_cox(cohort$site), "ato", treated ~ splines::ns(age, knots = 60, Boundary.knots = c(45, 75)) + sex * stage + site)
)

cohort$ipw <- weights_of(model.matrix(score, cohort), rep(1, nrow(cohort)), "ate")
known <- svyglm(died ~ treated, svydesign(~1, weights = ~ipw, data = cohort), family = quasibinomial(), control = tight)
hazard <- coxph(Surv(days, event) ~ treated + strata(site), cohort, weights = ipw, robust = TRUE)
crude <- summary(glm(died ~ treated, binomial, cohort, control = tight))$coefficients
n <- nrow(cohort)
answers$robust <- list(
  binomial = c(coef(known)[[2]], SE(known)[[2]] * sqrt((n - 1) / n)),  # svyglm multiplies by n / (n - 1)
  cox = c(coef(hazard)[[1]], sqrt(vcov(hazard)[1]))
)
answers$crude <- unname(crude[2, 1:2])
answers$score <- unname(summary(glm(score, binomial, cohort, control = tight))$coefficients["age", 1:2])
cat(toJSON(answers, digits = 12, pretty = TRUE), "\n", sep = "")
