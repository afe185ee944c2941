"""Fits to stratified cluster samples."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from harness import Seconds, register_case, simulate_survey

import rrmodels as rr

FORCED = rr.designs.forced_response(p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6)
SURVEY = rr.Survey(weights="w", strata="stratum", psu="psu", fpc=0.2)
SVYGLM = """
suppressMessages(library(survey)); d <- read.csv(commandArgs(TRUE)[1])
fit <- function() svyglm(as.formula(commandArgs(TRUE)[2]), family = quasibinomial(),
  svydesign(~psu, strata = ~stratum, weights = ~w, fpc = rep(0.2, nrow(d)), data = d))
cat(min(replicate(2, sum(system.time(fit())[1:2]))))
"""


def simulate_sample(n):
    """Return a simulated frame with clusters of 25, four to a stratum, and its formula."""
    frame, rhs = simulate_survey(n, FORCED)
    frame["psu"] = np.arange(n) // 25
    frame["stratum"], frame["group"] = frame["psu"] // 4, np.arange(n) % 10
    frame["w"] = np.random.default_rng(2).uniform(1, 3, n)
    return frame, f"y ~ {rhs}"


def fit_model(frame, formula):
    return rr.RRModel.from_formula(formula, frame, design=FORCED, survey=SURVEY).fit()


def fit_clustered_glm(frame, formula):
    model = sm.GLM.from_formula(formula, frame, family=sm.families.Binomial())
    return model.fit(cov_type="cluster", cov_kwds={"groups": frame["psu"]})


@register_case("survey fit", "GLM with cluster errors")
def _(n):
    frame, formula = simulate_sample(n)
    return lambda: fit_model(frame, formula).bse, lambda: fit_clustered_glm(frame, formula).bse


@register_case("survey fit against R", "svydesign and svyglm, unmasked", sizes=(2_500, 25_000))
def _(n):
    frame, formula = simulate_sample(n)

    def run_svyglm():
        with tempfile.TemporaryDirectory() as directory:
            frame.to_csv(path := Path(directory) / "sample.csv")
            return Seconds(subprocess.check_output(["Rscript", "-e", SVYGLM, path, formula]))

    return lambda: fit_model(frame, formula).bse, run_svyglm if shutil.which("Rscript") else None


@register_case("survey fit, prevalence by group and margins", "GLM with cluster errors and margins")
def _(n):
    frame, formula = simulate_sample(n)

    def compute_outputs():
        result = fit_model(frame, formula)
        return result.prevalence("group", separate=True), result.get_margeff()

    return compute_outputs, lambda: fit_clustered_glm(frame, formula).get_margeff()


@register_case("survey bootstrap of 100", "100 fits of Logit", sizes=(2_500, 25_000))
def _(n):
    result = fit_model(*simulate_sample(n))
    endog, exog = result.model.endog, result.model.exog
    return (
        lambda: result.bootstrap(100, rng=1),
        lambda: [sm.Logit(endog, exog).fit(disp=0) for _ in range(100)],
    )
