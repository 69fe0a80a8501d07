# lme4's answers for test_mixed_report.py. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.clustered import TRIAL; TRIAL.to_csv('trial.csv')"
#   cd tests/methods/regression/random_effects && Rscript lme4_answers.R ../../../../trial.csv > lme4_answers.json
suppressMessages({library(lme4); library(jsonlite)})

rows <- read.csv(commandArgs(TRUE)[1])
answer <- function(fit) {
  effects <- ranef(fit, condVar = TRUE)$centre
  variances <- attr(effects, "postVar")
  list(
    fixed = unname(fixef(fit)),
    errors = unname(sqrt(diag(as.matrix(vcov(fit))))),
    covariance = unname(matrix(VarCorr(fit)$centre, ncol(effects))),
    residual_sd = sigma(fit),
    effects = unname(as.matrix(effects)),
    effect_sds = t(matrix(sqrt(apply(variances, 3, diag)), ncol(effects))),
    typical = unname(predict(fit, re.form = NA, type = "response")[1:5]),
    at_first_site = unname(predict(fit, type = "response")[1:5])
  )
}
answers <- list(
  slope = answer(lmer(y ~ arm + age + (1 + arm | centre), rows)),
  numeric_slope = answer(lmer(y ~ arm + dose + (1 + dose | centre), rows)),
  binomial = answer(glmer(ill ~ arm + age + (1 | centre), rows, binomial, nAGQ = 25)),
  poisson = answer(glmer(falls ~ arm + (1 | centre), rows, poisson, nAGQ = 25))
)
cat(toJSON(answers, digits = 7, auto_unbox = TRUE), "\n")
