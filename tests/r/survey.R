# Reference values for tests/test_survey_peers.py. Run in this folder: Rscript survey.R
# It simulates a stratified cluster sample, and writes simulated_survey.csv and survey.json.
suppressPackageStartupMessages({library(survey); library(jsonlite)})
set.seed(20)

# Forced response: the truth with chance 0.7, yes with 0.2 and no with 0.1.
yes <- 0.2
truthful <- 0.7

clusters <- c(north = 6, east = 9, south = 4, west = 8)
home <- rep(names(clusters), clusters)
unit <- rep(seq_along(home), sample(20:40, length(home), replace = TRUE))
d <- data.frame(stratum = home[unit], psu = sequence(clusters)[unit])
n <- nrow(d)
d$x <- round(rnorm(n) + rnorm(length(home), sd = 0.5)[unit], 3)
d$g <- sample(c("a", "b", "c"), n, replace = TRUE)
d$w <- round(c(north = 10, east = 30, south = 20, west = 5)[d$stratum] * runif(n, 0.5, 2), 2)
d$clusters <- c(north = 20, east = 60, south = 4, west = 16)[d$stratum]
truth <- runif(n) < plogis(-0.5 + 0.8 * d$x + 0.6 * (d$g == "b") + rnorm(length(home), sd = 0.6)[unit])
d$y <- rbinom(n, 1, yes + truthful * truth)
# A domain that misses some clusters, and strata of which one has a single cluster.
d$domain <- as.integer(d$x > -0.5 & unit %% 5 != 0)
d$split <- ifelse(unit == 1, "island", d$stratum)
write.csv(d, "simulated_survey.csv", row.names = FALSE, quote = FALSE)
d$score <- (d$y - yes) / truthful

masked <- function(name) {
  base <- make.link(name)
  structure(class = "link-glm", list(
    linkfun = function(mu) base$linkfun(pmin(pmax((mu - yes) / truthful, 0.01), 0.99)),
    linkinv = function(eta) yes + truthful * base$linkinv(eta),
    mu.eta = function(eta) truthful * base$mu.eta(eta),
    valideta = function(eta) TRUE,
    name = paste("masked", name)
  ))
}

report <- function(fit, design) {
  list(params = unname(coef(fit)), cov = unname(vcov(fit)), df = degf(design))
}

# svyglm's bread is the expected information. Scoring converges linearly, and stops on the
# deviance, so it is restarted until the coefficients have all their digits.
by_glm <- function(design, link = "logit") {
  start <- rep(0, 4)
  for (pass in 1:15) {
    fit <- do.call(svyglm, list(y ~ g + x, design, family = quasibinomial(masked(link)), start = start))
    start <- unname(coef(fit))
  }
  report(fit, design)
}

# svymle's bread is a numerical Hessian: the observed information.
by_mle <- function(design) {
  chance <- function(eta) yes + truthful * plogis(eta)
  fit <- svymle(
    loglike = function(y, eta) dbinom(y, 1, chance(eta), log = TRUE),
    gradient = function(y, eta) cbind((y - chance(eta)) / (chance(eta) * (1 - chance(eta))) * truthful * dlogis(eta)),
    design = design, formulas = list(eta = y ~ g + x), start = by_glm(design)$params,
    method = "BFGS", control = list(reltol = 1e-15, ndeps = rep(1e-5, 4), fnscale = -1)
  )
  report(fit, design)
}

full <- svydesign(~psu, strata = ~stratum, weights = ~w, data = d, nest = TRUE)
finite <- svydesign(~psu, strata = ~stratum, weights = ~w, fpc = ~clusters, data = d, nest = TRUE)
lonely <- svydesign(~psu, strata = ~split, weights = ~w, data = d, nest = TRUE)
with_rule <- function(rule) {
  before <- options(survey.lonely.psu = rule)
  on.exit(options(before))
  by_glm(lonely)
}

write_json(path = "survey.json", digits = 13, auto_unbox = TRUE, pretty = TRUE, list(
  survey_version = as.character(packageVersion("survey")),
  logit = by_glm(full),
  probit = by_glm(full, "probit"),
  cloglog = by_glm(full, "cloglog"),
  weights = by_glm(svydesign(~1, weights = ~w, data = d)),
  strata = by_glm(svydesign(~1, strata = ~stratum, weights = ~w, data = d)),
  domain = by_glm(subset(full, domain == 1)),
  fpc = by_glm(finite),
  centre = with_rule("adjust"),
  certainty = with_rule("certainty"),
  observed = by_mle(full),
  mean = report(svymean(~score, full), full),
  mean_by = report(svyby(~score, ~g, full, svymean, covmat = TRUE), full),
  total_by = report(svyby(~score, ~g, full, svytotal, covmat = TRUE), full)
))
