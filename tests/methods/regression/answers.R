# R's answers for test_standard_errors.py, on the cohort of regressionkit.py. From the repository's root:
#   PYTHONPATH=tests python -c "from methods.regression.test_standard_errors import surveyed; surveyed().to_csv('cohort.csv')"
#   Rscript tests/methods/regression/answers.R cohort.csv
library(survival)
library(sandwich)

cohort <- read.csv(commandArgs(TRUE)[1])
cohort$patient <- paste(cohort$site, cohort$patient)
show <- function(name, fit, covariance = vcov(fit)) {
  kept <- c("age", "sexM")
  figures <- sprintf("%.8g", c(coef(fit)[kept], sqrt(diag(covariance))[match(kept, names(coef(fit)))]))
  cat(sprintf('    "%s": (%s),\n', name, paste(figures, collapse = ", ")))
}
weighted <- function(name, formula, family) {
  fit <- glm(formula, family, cohort, weights = w, control = list(epsilon = 1e-14))
  show(name, fit, sandwich(fit))
  show(paste(name, "clustered"), fit, vcovCL(fit, ~patient, type = "HC1"))
  within <- glm(update(formula, ~ . + site), family, cohort, weights = w, control = list(epsilon = 1e-14))
  show(paste(name, "within sites"), within, sandwich(within))
}
weighted("binomial", died ~ age + sex, quasibinomial)
weighted("gaussian", weight ~ age + sex, gaussian)
weighted("poisson", falls ~ age + sex + offset(log(years)), poisson)

hazard <- Surv(days, event) ~ age + sex + strata(site)
show("cox", coxph(hazard, cohort, weights = w, robust = TRUE))
show("cox clustered", coxph(hazard, cohort, weights = w, cluster = patient))
show("cox within sites", coxph(hazard, cohort, weights = w, robust = TRUE))
show("cox, yearly", coxph(Surv(ceiling(days / 30), event) ~ age + sex + strata(site), cohort, robust = TRUE))
