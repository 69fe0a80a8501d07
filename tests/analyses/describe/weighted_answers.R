# R's answers for test_weighted.py. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.weighted_rows import *; weighted_rows().to_csv('rows.csv')"
#   Rscript tests/analyses/describe/weighted_answers.R rows.csv > tests/analyses/describe/weighted_answers.json
suppressMessages(library(survey))

rows <- read.csv(commandArgs(TRUE)[1])
rows$row <- seq_len(nrow(rows))
score <- fitted(glm(treated ~ age + log(stage) + sex, binomial, rows, control = list(epsilon = 1e-13)))
rows$ate <- ifelse(rows$treated == 1, 1 / score, 1 / (1 - score))
rows$att <- ifelse(rows$treated == 1, 1, score / (1 - score))

figures <- function(part, weights) {
  design <- svydesign(~1, weights = part[[weights]], data = part)
  lines <- list("all weight" = sum(part[[weights]]), "all effective" = sum(part[[weights]])^2 / sum(part[[weights]]^2))
  for (name in c("age", "bmi")) {
    column <- reformulate(name)
    present <- svydesign(~1, weights = part[[weights]][!is.na(part[[name]])], data = part[!is.na(part[[name]]), ])
    lines[[paste(name, "mean")]] <- coef(svymean(column, present))
    lines[[paste(name, "sd")]] <- sqrt(coef(svyvar(column, present)))
    quartiles <- coef(svyquantile(column, present, c(0.5, 0.25, 0.75)))
    lines[paste(name, c("median", "q1", "q3"))] <- quartiles
  }
  lines[paste0("arm=", c("A", "B", "C"), " count")] <- coef(svytotal(~arm, design))
  lines[paste0("arm=", c("A", "B", "C"), " percent")] <- 100 * coef(svymean(~arm, design))
  lapply(lines, unname)
}
table_one <- function(weights) {
  parts <- list("overall" = rows, "treated=0" = rows[rows$treated == 0, ], "treated=1" = rows[rows$treated == 1, ])
  lapply(parts, figures, weights)
}
curves <- function(formula, times, weights = "ipw") {
  rows$w <- rows[[weights]]
  fit <- summary(survfit(formula, rows, weights = w, id = row, robust = TRUE, conf.type = "log-log"), times = times)
  second <- function(values) if (is.matrix(values)) values[, 2] else values
  estimates <- data.frame(
    time = fit$time, estimate = second(if (is.null(fit$pstate)) fit$surv else fit$pstate),
    low = second(fit$lower), high = second(fit$upper)
  )
  lapply(split(estimates, fit$strata), as.list)
}
log_rank <- function(formula) {
  coxph(formula, rows, weights = ipw, robust = TRUE, id = row, ties = "breslow")$rscore[1]
}
days <- seq(100, 1500, 100)
answers <- list(
  table = list(ipw = table_one("ipw"), ate = table_one("ate"), att = table_one("att")),
  log_rank = list(
    tied = log_rank(Surv(months, event) ~ arm + strata(site)),
    entry = log_rank(Surv(joined, days, event) ~ arm + strata(site))
  ),
  plain = curves(Surv(days, event) ~ treated, days),
  ate = curves(Surv(days, event) ~ treated, days, "ate"),
  tied = curves(Surv(months, event) ~ treated, c(12, 24, 48)),
  tied_competing = curves(Surv(months, factor(status)) ~ treated, c(12, 24, 48)),
  entry = curves(Surv(joined, days, event) ~ treated, days),
  competing = curves(Surv(days, factor(status)) ~ treated, days),
  both = curves(Surv(joined, days, factor(status)) ~ treated, days)
)
cat(jsonlite::toJSON(answers, digits = 10, auto_unbox = TRUE), "\n")
