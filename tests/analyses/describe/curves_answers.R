# R's answers for test_curves.py. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.follow_ups import *; f = follow_ups(); f.to_csv('rows.csv'); episodes(f).to_csv('episodes.csv')"
#   Rscript tests/analyses/describe/curves_answers.R rows.csv episodes.csv > tests/analyses/describe/curves_answers.json
library(survival)

rows <- read.csv(commandArgs(TRUE)[1])
episodes <- read.csv(commandArgs(TRUE)[2])
score <- function(formula, data) coxph(formula, data, ties = "exact", iter.max = 0)$score
curves <- function(formula, data, times) {
  data$row <- seq_len(nrow(data))
  fit <- summary(survfit(formula, data, id = row, conf.type = "log-log"), times = times)
  second <- function(values) if (is.matrix(values)) values[, 2] else values
  estimates <- data.frame(
    time = fit$time, at_risk = if (is.matrix(fit$n.risk)) fit$n.risk[, 1] else fit$n.risk,
    estimate = second(if (is.null(fit$pstate)) fit$surv else fit$pstate), low = second(fit$lower), high = second(fit$upper)
  )
  lapply(split(estimates, fit$strata), as.list)
}
days <- seq(100, 2000, 100)
answers <- list(
  log_rank = list(
    plain = survdiff(Surv(days, event) ~ arm + strata(site), rows)$chisq,
    tied = survdiff(Surv(years, event) ~ arm + strata(site), rows)$chisq,
    strata = survdiff(Surv(months, event) ~ sex + strata(site, stage, arm), rows)$chisq,
    entry = score(Surv(joined, days, event) ~ arm + strata(site), rows),
    episodes = score(Surv(begun, days, event) ~ treated + strata(site), episodes)
  ),
  entry = curves(Surv(joined, days, event) ~ sex, rows, days),
  episodes = curves(Surv(begun, days, event) ~ sex, episodes, days),
  competing = curves(Surv(days, factor(status)) ~ sex, rows, days),
  tied = curves(Surv(months, factor(status)) ~ sex, rows, c(12, 24, 60)),
  both = curves(Surv(joined, days, factor(status)) ~ sex, rows, days)
)
cat(jsonlite::toJSON(answers, digits = 9, auto_unbox = TRUE), "\n")
