# lme4's answers for test_first_models.py. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.wards import wards; wards().to_csv('wards.csv')"
#   cd tests/methods/regression/random_effects && Rscript confint_answers.R ../../../../wards.csv > confint_answers.json
suppressMessages({library(lme4); library(jsonlite)})

rows <- read.csv(commandArgs(TRUE)[1])
answer <- function(fit) {
  list(
    intercept = unname(fixef(fit)[1]),
    sd = sqrt(VarCorr(fit)[[1]][1]),
    interval = c(confint(fit, ".sig01", quiet = TRUE))
  )
}
answers <- list(
  "died ~ 1 + (1 | site)" = answer(glmer(died ~ 1 + (1 | site), rows, binomial, nAGQ = 25)),
  "sbp ~ 1 + (1 | site:ward)" = answer(lmer(sbp ~ 1 + (1 | ward), rows)),
  "falls ~ (1 | site)" = answer(glmer(falls ~ offset(log(years)) + (1 | site), rows, poisson, nAGQ = 25)),
  "level ~ 1 + (1 | site)" = answer(lmer(level ~ 1 + (1 | site), rows))
)
cat(toJSON(answers, digits = 6, auto_unbox = TRUE), "\n")
