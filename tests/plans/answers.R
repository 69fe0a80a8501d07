# The main figures of the worked plans, from the pooled rows:
#   python plans/write_sites.py /tmp/sites && Rscript tests/plans/answers.R /tmp/sites > tests/plans/answers.json
suppressMessages({library(survival); library(splines); library(mice); library(jsonlite)})

pooled <- function(plan) {
  files <- list.files(file.path(commandArgs(TRUE)[1], plan), full.names = TRUE)
  tables <- lapply(files, function(file) cbind(read.csv(file), site = basename(file)))
  columns <- unique(unlist(lapply(tables, names)))
  do.call(rbind, lapply(tables, function(table) replace(table, setdiff(columns, names(table)), NA)))
}
line <- function(fit, term) list(estimate = coef(fit)[[term]], std_error = sqrt(vcov(fit)[term, term]))
exactly <- glm.control(epsilon = 1e-14, maxit = 50)
knots_of <- function(x) quantile(x, c(0.05, 0.35, 0.65, 0.95))
spline <- function(x, knots) ns(x, knots = knots[2:3], Boundary.knots = knots[c(1, 4)])

# The smallest centre has no event, so its free intercept has no estimate and it adds nothing to the adjusted models.
rows <- transform(pooled("trial"), y = outcome == "yes", treated = as.numeric(rx == "indomethacin"))
informative <- subset(rows, site != "case-western.csv")
trial <- list(
  primary = line(glm(y ~ treated, binomial, rows, control = exactly), "treated"),
  adjusted = line(glm(y ~ treated + risk + site, binomial, informative, control = exactly), "treated"),
  subgroups = line(glm(y ~ treated * sod + site, binomial, informative, control = exactly), "treated:sodyes")
)

rows <- pooled("cohort")
rows <- type.convert(rows, as.is = FALSE)
weights_of <- function(formula, rows) {
  score <- fitted(glm(formula, binomial, rows, control = exactly))
  ifelse(rows$qsmk == 1, 1 / score, 1 / (1 - score))
}
hazard_of_quitting <- function(rows) {
  rows$weight <- weights_of(
    qsmk ~ sex + race + spline(age, knots_of(age)) + education + smokeintensity + smokeyrs + exercise + active + wt71 +
      income + cholesterol, rows)
  coef(coxph(Surv(years, death) ~ qsmk + strata(site), rows, weights = weight))[["qsmk"]]
}
of_death <- rows[names(rows) != "wt82_71"]
of_death$hazard <- nelsonaalen(of_death, years, death)
predictors <- make.predictorMatrix(of_death)
predictors[, c("years", "site")] <- 0
chains <- mice(of_death, m = 40, method = "norm", predictorMatrix = predictors, seed = 1, printFlag = FALSE)
weighed <- subset(rows, !is.na(wt82_71))
weighed$weight <- weights_of(
  qsmk ~ sex + race + age + I(age^2) + education + smokeintensity + I(smokeintensity^2) + smokeyrs + I(smokeyrs^2) +
    exercise + active + wt71 + I(wt71^2), weighed)
cohort <- list(
  primary = list(estimate = mean(sapply(complete(chains, "all"), hazard_of_quitting))),
  `complete-cases` = list(estimate = hazard_of_quitting(na.omit(of_death))),
  weight = list(estimate = coef(lm(wt82_71 ~ qsmk, weighed, weights = weight))[["qsmk"]])
)

rows <- pooled("risk-score")
dutch <- subset(rows, cohort == "Rotterdam")
german <- subset(rows, cohort == "GBSG")
knots <- knots_of(dutch$age)
fit <- coxph(
  Surv(years, relapse) ~ spline(age, knots) + meno + size + log(nodes) + log(pgr + 1) + hormon + strata(site), dutch)
german$score <- predict(fit, transform(german, site = dutch$site[1]))
score <- list(
  score = line(fit, "log(nodes)"),
  concordance = concordance(Surv(years, relapse) ~ score, german, reverse = TRUE)$concordance,
  observed = 1 - summary(survfit(Surv(years, relapse) ~ 1, german), times = 5)$surv
)

cat(toJSON(list(trial = trial, cohort = cohort, `risk-score` = score), auto_unbox = TRUE, digits = 10, pretty = TRUE), "\n", sep = "")
