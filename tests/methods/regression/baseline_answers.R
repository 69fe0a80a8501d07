# R's answers for test_baseline_hazard.py and test_shared_baseline.py. From the repository's root, with an empty folder DIR:
#   PYTHONPATH=tests python -c "from kit.followed import write_cases; write_cases('DIR')"
#   Rscript tests/methods/regression/baseline_answers.R DIR > tests/methods/regression/baseline_answers.json
library(survival)
library(jsonlite)

new <- data.frame(x = c(-1, 0, 1), z = c(0, 0, 1), g = c("u", "v", "u"))
answers <- list()
for (file in list.files(commandArgs(TRUE)[1], "csv$", full.names = TRUE)) {
  name <- sub(".csv$", "", basename(file))
  rows <- read.csv(file)
  times <- if (all(rows$time == round(rows$time))) c(1, 2, 2.5, 4) else c(200, 365, 777, 1000)
  rows$id <- if (name == "clustered") rows$family else seq_len(nrow(rows))
  rows$w <- if (name %in% c("trial", "sampled years")) rows$sampled else 1
  if (name == "frequencies") rows <- rows[rep(rows$id, rows$copies), ]
  outcome <- if (is.null(rows$start)) "Surv(time, status)" else "Surv(start, time, status)"
  if (grepl("fine-gray", name)) {
    rows <- finegray(Surv(time, factor(status)) ~ ., data = rows, etype = "1")
    rows$w <- rows$fgwt
    outcome <- "Surv(fgstart, fgstop, fgstatus)"
  }
  model <- as.formula(paste(outcome, "~ x + z", if (name == "strata") "+ strata(g)"))
  is_robust <- name == "clustered" || any(rows$w != 1)
  shared <- if (is_robust) coxph(model, rows, weights = w, cluster = id) else coxph(model, rows, weights = w)
  within <- coef(coxph(update(model, ~ . + strata(site)), rows, weights = w))
  at_within <- coxph(model, rows, weights = w, robust = FALSE, init = ifelse(is.na(within), 0, within), iter.max = 0)
  risks <- function(fit) {
    t(sapply(1:3, function(i) 1 - summary(survfit(fit, new[i, ], se.fit = FALSE), times = times, extend = TRUE)$surv))
  }
  answers[[name]] <- list(
    estimates = unname(coef(shared)), errors = unname(sqrt(diag(vcov(shared)))),
    shared_risks = risks(shared), risks = risks(at_within)
  )
}
cat(toJSON(answers, digits = 6, auto_unbox = TRUE, pretty = TRUE), "\n")
