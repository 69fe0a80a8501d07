# smcfcs's answer on the pooled rows, for test_models.py. mice's is biased in a survival model. From tests/:
#   python -m kit.chained_models FOLDER && Rscript methods/regression/imputation/smcfcs_answers.R FOLDER
suppressMessages({library(smcfcs); library(survival)})
M <- 80
set.seed(1)

rows <- read.csv(file.path(commandArgs(TRUE)[1], "fine-gray.csv"), na.strings = "", stringsAsFactors = TRUE)
rows <- rows[c("site", "time", "status", "age", "sbp", "smoker")]
formulas <- sprintf("Surv(time, status == %d) ~ age + sbp + smoker + site", 1:2)
methods <- c("", "", "", "", "norm", "logreg")
invisible(capture.output(imputed <- smcfcs(rows, "compet", as.list(formulas), methods, m = M, numit = 6)))

fits <- lapply(imputed$impDatasets, function(rows) {
  rows$id <- seq_len(nrow(rows))
  rows$status <- factor(rows$status)
  long <- finegray(Surv(time, status) ~ age + sbp + smoker + id + site + strata(site), rows, etype = "1")
  coxph(Surv(fgstart, fgstop, fgstatus) ~ age + sbp + smoker + strata(site), long, weights = fgwt, cluster = id)
})
estimates <- sapply(fits, coef)
within <- rowMeans(sapply(fits, function(fit) diag(vcov(fit))))
errors <- sqrt(within + (1 + 1 / M) * apply(estimates, 1, var))
answers <- list("fine-gray" = list(estimates = unname(rowMeans(estimates)), errors = unname(errors)))
jsonlite::write_json(answers, "methods/regression/imputation/smcfcs_answers.json", digits = 6, pretty = TRUE)
