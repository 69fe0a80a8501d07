# R's answers for test_proportional_hazards.py. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.follow_ups import *; f = follow_ups(); f.to_csv('rows.csv'); episodes(f).to_csv('episodes.csv'); follow_ups((60, 20, 30)).to_csv('small.csv')"
#   Rscript tests/methods/regression/hazards_answers.R rows.csv episodes.csv small.csv > tests/methods/regression/hazards_answers.json
library(survival)
library(splines)

rows <- read.csv(commandArgs(TRUE)[1])
episodes <- read.csv(commandArgs(TRUE)[2])
small <- read.csv(commandArgs(TRUE)[3])
tested <- function(fit) as.data.frame(cox.zph(fit)$table)[c("chisq", "df")]
plain <- coxph(Surv(days, event) ~ age + sex + arm + strata(site), rows)
scaled <- cox.zph(plain, terms = FALSE)
answers <- list(
  plain = tested(plain),
  tied = tested(coxph(Surv(years, event) ~ age + sex + arm + strata(site), rows)),
  strata = tested(coxph(Surv(months, event) ~ age + sex + strata(site, stage), rows)),
  entry = tested(coxph(Surv(joined, days, event) ~ age + sex + arm + strata(site), rows)),
  episodes = tested(coxph(Surv(begun, days, event) ~ sex + treated + strata(site), episodes)),
  weights = tested(coxph(Surv(days, event) ~ age + sex + arm + strata(site), rows, weights = weight / mean(weight))),
  compound = tested(coxph(
    Surv(days, event) ~ ns(age, knots = c(55, 65), Boundary.knots = c(45, 75)) + sex * arm + strata(site), rows
  )),
  many_strata = tested(coxph(Surv(days, event) ~ sex + strata(site, age, arm), rows)),
  shared = tested(coxph(Surv(days, event) ~ age + sex + arm, rows)),
  small = tested(coxph(Surv(days, event) ~ age + sex + arm + strata(site), small)),
  # The mean scaled Schoenfeld residuals of sex up to each day.
  running_mean = sapply(1:100, function(end) mean(scaled$y[scaled$time <= end, "sexM"]))
)
cat(jsonlite::toJSON(answers, digits = 7, dataframe = "columns"), "\n")
