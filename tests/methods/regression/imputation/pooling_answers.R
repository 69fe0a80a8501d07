# mice's answers for test_pooling.py, on the completions of tests/kit/completed.py. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.completed import all_completions; all_completions().to_csv('completed.csv')"
#   Rscript tests/methods/regression/imputation/pooling_answers.R completed.csv > tests/methods/regression/imputation/pooling_answers.json
suppressMessages({library(mice); library(survival); library(MASS); library(sandwich); library(lme4)})

rows <- read.csv(commandArgs(TRUE)[1])
copies <- split(rows, rows$copy)
exact <- list(epsilon = 1e-13, maxit = 100)
each <- function(fit) lapply(copies, fit)
lines <- c("bmi", "stageII")

# For the models whose covariance, or whose complete df, pool() cannot be given.
by_hand <- function(fits, dfcom, covariance = vcov, estimates = coef, names = lines) {
  pooled <- lapply(names, function(name) {
    variances <- sapply(fits, function(fit) covariance(fit)[name, name])
    one <- pool.scalar(sapply(fits, function(fit) unname(estimates(fit)[name])), variances, n = dfcom + 1, k = 1)
    list(estimate = one$qbar, std_error = sqrt(one$t), df = one$df, fmi = one$fmi)
  })
  setNames(pooled, lines)
}
by_mice <- function(fits) {
  pooled <- pool(as.mira(fits))
  table <- summary(pooled, conf.int = TRUE)
  setNames(lapply(match(lines, table$term), function(at) list(
    estimate = table$estimate[at], std_error = table$std.error[at], df = table$df[at], p_value = table$p.value[at],
    fmi = pooled$pooled$fmi[at], low = table$`2.5 %`[at]
  )), lines)
}
d1 <- function(larger, smaller) {
  result <- D1(as.mira(larger), as.mira(smaller))$result
  list(statistic = result[1] * result[2], df = result[2], p_value = result[4])
}

logistic <- function(formula) each(function(copy) glm(formula, binomial, copy, control = exact))
cox <- each(function(copy) coxph(Surv(days, event) ~ age + bmi + stage + treated + strata(site), copy, model = TRUE))
full <- logistic(died ~ age + bmi + stage + treated)
zph <- sapply(cox, function(fit) cox.zph(fit)$table["GLOBAL", "chisq"])
d2 <- mitml:::.D2(zph, 5)
mixed <- each(function(copy) lmer(score ~ age + bmi + stage + treated + (1 | site), copy))
ordinal <- each(function(copy) polr(factor(grade) ~ age + bmi + stage + treated, copy, Hess = TRUE, control = list(reltol = 1e-14)))
risk <- function(fit, level) mean(predict(fit, transform(fit$data, treated = level), type = "response"))

answers <- list(
  models = list(
    binomial = by_mice(full),
    gaussian = by_mice(each(function(copy) lm(score ~ age + bmi + stage + treated, copy))),
    cox = by_mice(cox),
    `negative-binomial` = by_mice(each(function(copy) glm.nb(visits ~ age + bmi + stage + treated, copy, control = glm.control(1e-12, 100)))),
    ordinal = by_hand(ordinal, 333),
    poisson = by_hand(each(function(copy) glm(visits ~ age + bmi + stage + treated, poisson, copy, control = exact)), 334, sandwich),
    weighted = by_hand(each(function(copy) glm(died ~ age + bmi + stage + treated, quasibinomial, copy, weights = w, control = exact)), 334, sandwich),
    clustered = by_hand(full, 169, function(fit) vcovCL(fit, fit$data$patient, type = "HC1")),
    `site intercepts` = by_mice(each(function(copy) lm(score ~ 0 + site + age + bmi + stage + treated, copy)))
  ),
  site_intercept = by_hand(each(function(copy) lm(score ~ 0 + site + age + bmi + stage + treated, copy)), 331, names = c("sitenorth", "sitewest")),
  north_alone = by_mice(each(function(copy) lm(score ~ age + bmi + stage + treated, copy[copy$site == "north", ]))),
  unadjusted = by_hand(logistic(died ~ bmi), 338, names = c("bmi", "bmi"))$bmi,
  stage = d1(full, logistic(died ~ age + bmi + treated)),
  against = d1(full, logistic(died ~ age + treated)),
  proportional_hazards = list(statistic = 5 * max(d2$F, 0), p_value = pf(d2$F, 5, d2$v, lower.tail = FALSE)),
  mixed = by_hand(mixed, Inf, function(fit) as.matrix(vcov(fit)), fixef),
  mixed_sd = sqrt(mean(sapply(mixed, function(fit) VarCorr(fit)$site[1]))),
  risk_difference = mean(sapply(full, function(fit) risk(fit, 1) - risk(fit, 0)))
)
names(answers$site_intercept) <- c("north", "west")
cat(jsonlite::toJSON(answers, auto_unbox = TRUE, digits = 10, pretty = TRUE), "\n", sep = "")
