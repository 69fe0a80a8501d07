# R's standardised risks for test_survival_effects.py, from coxph and its baseline hazard. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.effects import trial; trial().to_csv('trial.csv')"
#   Rscript tests/methods/regression/effects/survival_answers.R trial.csv > tests/methods/regression/effects/survival_answers.json
# The standard errors are the infinitesimal jackknife's: the whole estimate's derivative in each patient's weight.
suppressMessages({library(survival); library(jsonlite)})

trial <- read.csv(commandArgs(TRUE)[1])
trial$row <- seq_len(nrow(trial))
trial$patient <- paste(trial$site, trial$patient)
trial$one <- 1
trial$site_and_sex <- paste(trial$site, trial$sex)
times <- c(20, 60)

# The risks without and with smoking at each time. `followed` has the rows that the model is fitted to.
risks <- function(followed, stratum, weights) {
  followed$weights <- weights[followed$row] * followed$fgwt
  followed$stratum <- followed[[stratum]]
  fit <- coxph(Surv(start, stop, event) ~ age * smokes + strata(stratum), followed, weights = weights, robust = FALSE, model = TRUE)
  curves <- survfit(fit, data.frame(age = 0, smokes = 0), se.fit = FALSE)
  baseline <- matrix(-log(summary(curves, times, extend = TRUE)$surv), length(times))
  own <- baseline[, as.integer(factor(trial[[stratum]]))]
  sapply(0:1, function(smokes) {
    ratios <- exp(c(cbind(trial$age, smokes, trial$age * smokes) %*% coef(fit)))
    colSums(weights * (1 - exp(-t(own) * ratios))) / sum(weights)
  })
}

standardised <- function(followed, stratum = "one", weights = "one", cluster = "row") {
  weights <- trial[[weights]]
  means <- risks(followed, stratum, weights)
  influences <- sapply(unique(trial[[cluster]]), function(unit) {
    moved <- (risks(followed, stratum, weights * (1 + 0.01 * (trial[[cluster]] == unit))) - means) / 0.01
    c(moved, moved[, 2] - moved[, 1])
  })
  errors <- matrix(sqrt(rowSums(influences^2)), length(times))
  list(mean = c(t(means)), mean_error = c(t(errors[, 1:2])), difference_error = errors[, 3])
}

from_zero <- transform(trial, start = 0, stop = days, fgwt = 1)
competing <- do.call(rbind, lapply(split(trial, trial$site), function(rows) finegray(Surv(days, factor(status)) ~ ., rows, etype = "1")))
answers <- list(
  `by site` = standardised(from_zero, "site"),
  shared = standardised(from_zero),
  `strata and clusters` = standardised(from_zero, "sex", cluster = "patient"),
  sampled = standardised(from_zero, weights = "sampled"),
  `late entry` = standardised(transform(from_zero, start = entered)),
  `fine-gray` = standardised(transform(competing, start = fgstart, stop = fgstop, event = fgstatus), "site"),
  `sites and strata` = standardised(from_zero, "site_and_sex", cluster = "patient"),
  `sites and weights` = standardised(from_zero, "site", weights = "sampled"),
  `sites and entry` = standardised(transform(from_zero, start = entered), "site")
)
cat(toJSON(answers, digits = 6, pretty = TRUE), "\n")
