# R's answers for test_calibration_at_times.py. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.followed_patients import *; followed_patients(1).to_csv('cohort.csv')"
#   Rscript tests/evaluation/survfit.R cohort.csv > tests/evaluation/survfit.json
library(survival)
library(jsonlite)

cohort <- read.csv(commandArgs(TRUE)[1])
cohort$cause <- factor(cohort$status, 0:2)
times <- c(365, 1000)
risks <- function(rows) {
  late <- rows[rows$entry < rows$days, ]
  plain <- function(fit) with(summary(fit, times), list(risk = 1 - surv, error = std.err))
  competing <- function(fit) with(summary(fit, times), list(risk = pstate[, 2], error = std.err[, 2]))
  list(
    plain = plain(survfit(Surv(days, died) ~ 1, rows)),
    entry = plain(survfit(Surv(entry, days, died) ~ 1, late)),
    competing = competing(survfit(Surv(days, cause) ~ 1, rows)),
    both = competing(survfit(Surv(entry, days, cause) ~ 1, late, id = X))
  )
}
answers <- list(all = risks(cohort), a = risks(cohort[cohort$site == "a", ]), d = risks(cohort[cohort$site == "d", ]))
cat(toJSON(answers, digits = I(7)), "\n", sep = "")
