# R's answers for test_survival.py. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.follow_up import *; followed().to_csv('a.csv'); episodes().to_csv('b.csv')"
#   Rscript tests/families/r_answers/survival.R a.csv b.csv > tests/families/r_answers/survival.json
library(survival)

followed <- read.csv(commandArgs(TRUE)[1])
episodes <- read.csv(commandArgs(TRUE)[2])
copied <- followed[rep(seq_len(nrow(followed)), followed$copies), ]
copied$id <- seq_len(nrow(copied))
options(warn = -1)
exact <- coxph.control(eps = 1e-12)

figures <- function(fit) {
  list(estimate = unname(coef(fit)), std_error = sqrt(diag(fit$var)), log_likelihood = fit$loglik[2])
}
cox <- function(formula, data, ...) figures(eval(substitute(coxph(formula, data, control = exact, ...))))

# finegray() is run within each site, and each stratum of it.
fine_gray <- function(outcome, terms, data, by = "site", weights = 1) {
  data$state <- factor(data$status, 0:2)
  data$weight <- weights
  data$stratum <- interaction(data[by], drop = TRUE)
  expand <- function(rows) {
    if (!any(rows$status == 1)) return(NULL)
    formula <- as.formula(paste(outcome, "~ id + stratum + weight +", terms))
    finegray(formula, rows, id = id, etype = "1")
  }
  rows <- do.call(rbind, lapply(split(data, data$stratum), expand))
  formula <- as.formula(paste("Surv(fgstart, fgstop, fgstatus) ~ strata(stratum) +", terms))
  figures(coxph(formula, rows, weights = fgwt * weight, cluster = id, control = exact))
}

late <- Surv(start, stop, event) ~ age + arm + strata(site)
stratified <- Surv(start, stop, event) ~ age + arm + strata(site, stage)
split_up <- Surv(start, stop, event) ~ age + treated + strata(site)
answers <- list(
  "late entry" = cox(late, followed),
  "late entry, robust" = cox(late, followed, cluster = id),
  "frequency weights" = cox(late, copied),
  "sampling weights" = cox(late, followed, weights = w / mean(w), cluster = id),
  "episodes" = cox(split_up, episodes),
  "episodes, clustered" = cox(split_up, episodes, cluster = id),
  "cause-specific" = cox(Surv(days, event) ~ age + arm + strata(site), followed),
  "strata" = cox(Surv(days, event) ~ age + arm + strata(site, stage), followed),
  "strata and entry" = cox(stratified, followed, cluster = id),
  "matched sets" = cox(Surv(days, event) ~ age + arm + strata(site, id %/% 2), followed),
  "fine-gray" = fine_gray("Surv(days, state)", "age + arm", followed),
  "fine-gray, strata" = fine_gray("Surv(days, state)", "age + arm", followed, c("site", "stage")),
  "fine-gray, frequency weights" = fine_gray("Surv(days, state)", "age + arm", copied),
  "fine-gray, sampling weights" = fine_gray("Surv(days, state)", "age + arm", followed, weights = followed$w / mean(followed$w)),
  "fine-gray, late entry" = fine_gray("Surv(start, stop, state)", "age + arm", followed),
  "fine-gray, episodes" = fine_gray("Surv(start, stop, state)", "age + treated", episodes)
)
cat(jsonlite::toJSON(answers, digits = 10, auto_unbox = TRUE, pretty = TRUE), "\n", sep = "")
