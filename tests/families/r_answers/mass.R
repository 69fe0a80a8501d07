# Writes mass.json: glm.nb's and polr's fits of the rows of kit.families. From tests/:
#   python -c "from kit.families import clinic; clinic().to_csv('clinic.csv', index=False)"
#   Rscript families/r_answers/mass.R clinic.csv > families/r_answers/mass.json
suppressMessages({library(MASS); library(sandwich); library(jsonlite)})
rows <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
rows$score <- factor(rows$score, ordered = TRUE)

figures <- function(fit, estimates, covariance) {
  list(estimate = as.list(estimates), std_error = as.list(sqrt(diag(covariance))),
       log_likelihood = as.numeric(logLik(fit)), aic = AIC(fit), deviance = deviance(fit))
}
counts <- function(formula, data = rows, errors = vcov) {
  fit <- glm.nb(formula, data, control = glm.control(1e-12, 100))
  c(figures(fit, coef(fit), errors(fit)), theta = fit$theta, theta_std_error = fit$SE.theta)
}
ordered <- function(formula, data = rows, errors = vcov) {
  fit <- do.call(polr, list(formula, data, Hess = TRUE, control = list(reltol = 1e-14, maxit = 1000)))
  figures(fit, c(coef(fit), fit$zeta), errors(fit))
}
by_ward <- function(fit) vcovCL(fit, rows$ward, type = "HC1")
repeated <- rows[rep(seq_len(nrow(rows)), rows$copies), ]
oslo <- droplevels(subset(rows, site == "oslo"))

visits <- visits ~ age + sex + arm + offset(log(years))
score <- score ~ age + sex + arm
cat(toJSON(digits = 10, auto_unbox = TRUE, pretty = TRUE, list(
  visits = list(
    plain = counts(visits), robust = counts(visits, errors = sandwich), clustered = counts(visits, errors = by_ward),
    repeated = counts(visits, repeated), sites = counts(update(visits, ~ . + site)), oslo = counts(visits, oslo),
    age = counts(visits ~ age + offset(log(years)))
  ),
  cells = list(plain = counts(cells ~ age + sex + arm)),
  score = list(
    plain = ordered(score), robust = ordered(score, errors = sandwich), clustered = ordered(score, errors = by_ward),
    repeated = ordered(score, repeated), sites = ordered(update(score, ~ . + site)), oslo = ordered(score, oslo),
    age = ordered(score ~ age)
  )
)))
