# The answers of lme4 and lmerTest for test_against_lme4.py. From the repository's root:
#   PYTHONPATH=tests python -c "from kit.wards import wards; wards().to_csv('wards.csv')"
#   Rscript tests/methods/regression/mixed/lme4_answers.R wards.csv > tests/methods/regression/mixed/lme4_answers.json
suppressMessages({library(lmerTest); library(jsonlite)})

rows <- read.csv(commandArgs(TRUE)[1])
# lme4 needs columns of a sensible size. `in_own_units` undoes this.
centres <- c(year = 2005, dose = 0.002, beds = 500)
scales <- c(year = 10, dose = 0.0005, beds = 200)
for (name in names(centres)) rows[[name]] <- (rows[[name]] - centres[name]) / scales[name]

in_own_units <- function(names) {
  transform <- diag(length(names))
  for (at in which(names %in% names(centres))) {
    transform[at, at] <- 1 / scales[names[at]]
    transform[1, at] <- -centres[names[at]] / scales[names[at]]
  }
  transform
}

fit <- function(text, data = rows, nodes = NULL, reml = TRUE) {
  formula <- as.formula(text)
  outcome <- all.vars(formula)[1]
  tight <- list(rhoend = 1e-10, maxfun = 1e6)
  if (outcome %in% c("sbp", "level")) {
    if (is.null(findbars(formula))) return(lm(formula, data))
    return(lmer(formula, data, REML = reml, control = lmerControl(optimizer = "bobyqa", optCtrl = tight)))
  }
  family <- if (outcome == "falls") poisson else binomial
  if (outcome == "falls") formula <- update(formula, . ~ . + offset(log(years)))
  if (is.null(findbars(formula))) return(glm(formula, family, data))
  if (is.null(nodes)) nodes <- if (length(glFormula(formula, data, family)$reTrms$theta) == 1) 25 else 1
  control <- glmerControl("bobyqa", optCtrl = tight, tolPwrss = 1e-14)
  first <- glmer(formula, data, family, nAGQ = nodes, control = control)
  if (!isSingular(first)) return(first)
  # glmer can stop where its Cholesky factor has a 0 that the likelihood does not. It gets a second start.
  theta <- ifelse(getME(first, "lower") == 0, 0.3, -0.3)
  control$nAGQ0initStep <- FALSE
  second <- glmer(formula, data, family, nAGQ = nodes, control = control, start = list(theta = theta, fixef = fixef(first)))
  if (logLik(second) > logLik(first) + 1e-6) second else first
}

# With more than one node, glmer's log-likelihood lacks that of the saturated model.
log_likelihood <- function(model) {
  lacks_it <- isGLMM_by_quadrature(model) && family(model)$family == "poisson"
  y <- if (lacks_it) getME(model, "y") else 0
  as.numeric(logLik(model)) + sum(dpois(y, y, log = TRUE))
}
isGLMM_by_quadrature <- function(model) is(model, "glmerMod") && model@devcomp$dims["nAGQ"] > 1

answer <- function(text, data = rows) {
  model <- fit(text, data)
  names <- names(fixef(model))
  transform <- in_own_units(names)
  result <- list(
    terms = I(sub("^arm", "arm=", sub("(Intercept)", "(intercept)", names, fixed = TRUE))),
    estimates = I(drop(transform %*% fixef(model))),
    errors = I(sqrt(diag(transform %*% as.matrix(vcov(model)) %*% t(transform)))),
    covariances = lapply(VarCorr(model), function(S) in_own_units(rownames(S)) %*% S %*% t(in_own_units(rownames(S)))),
    log_likelihood = log_likelihood(model),
    is_singular = isSingular(model)
  )
  if (isLMM(model)) {
    result$log_likelihood <- result$log_likelihood + log(det(transform))  # REML's depends on the columns' units.
    result$residual_sd <- sigma(model)
    result$df <- I(apply(transform, 1, function(contrast) contest1D(model, contrast)$df))
    if ("armB" %in% names) result$p_of_arm <- anova(model)["arm", "Pr(>F)"]
  }
  # ranef() cannot give these variances for a term of several effects beside another term.
  if (grepl("| site", text, fixed = TRUE) && !grepl("[a-z] [|] site.*[|]", text)) {
    effects <- ranef(model, condVar = TRUE)$site
    to_own <- in_own_units(names(effects))
    result$first_site <- list(
      effects = I(drop(to_own %*% unlist(effects[1, ]))),
      covariance = to_own %*% attr(effects, "postVar")[, , 1] %*% t(to_own)
    )
  }
  result
}

formulas <- c(
  "sbp ~ year + trt + arm + beds + (1 | site)",
  "sbp ~ year + trt + (1 + year | site)",
  "sbp ~ year + arm + (1 + arm | site)",
  "sbp ~ dose + trt + (1 + dose | ward)",
  "sbp ~ year + trt + (0 + trt | site)",
  "sbp ~ year + trt + beds + (1 | site) + (1 | ward)",
  "sbp ~ dose + trt + (1 + trt | site) + (1 + dose | ward)",
  "level ~ year + trt + beds + (1 | site)",
  "died ~ year + trt + beds + (1 | site)",
  "died ~ year + trt + (1 + trt | site)",
  "died ~ year + arm + (1 + arm | site)",
  "died ~ dose + trt + (1 + dose | ward)",
  "died ~ year + trt + (1 | site) + (1 | ward)",
  "relapse ~ year + trt + (1 | person)",
  "falls ~ year + trt + (1 | site)",
  "falls ~ year + trt + (1 | person)",
  "falls ~ year + trt + (1 + year | site)",
  "falls ~ year + trt + (1 + trt | site) + (1 | ward)"
)
weighted <- c("sbp ~ year + trt + (1 + trt | site)", "died ~ year + trt + (1 | ward)")
statistic <- function(larger, smaller, nodes = NULL) {
  twice <- sapply(c(larger, smaller), function(text) 2 * log_likelihood(fit(text, nodes = nodes, reml = FALSE)))
  list(larger = larger, smaller = smaller, statistic = unname(twice[1] - twice[2]))
}
answers <- list(
  models = sapply(formulas, answer, simplify = FALSE),
  weighted = sapply(weighted, answer, data = rows[rep(seq_len(nrow(rows)), rows$copies), ], simplify = FALSE),
  tests = list(
    fixed = statistic("sbp ~ year + arm + (1 | site)", "sbp ~ year + (1 | site)"),
    variance = statistic("sbp ~ year + (1 | site)", "sbp ~ year"),
    of_classes = statistic("relapse ~ year + (1 | person)", "relapse ~ year"),
    slope = statistic("falls ~ year + trt + (1 + trt | site)", "falls ~ year + trt + (1 | site)", nodes = 1)
  )
)
cat(toJSON(answers, auto_unbox = TRUE, digits = I(10)), "\n")
