"""Weighting and imputation on simulated surveys whose covariates are continuous.

Years of experience are missing by the answer, by age, and by their product, which biases the
complete cases. Both methods are called with no arguments.
"""

import warnings

import numpy as np
import pandas as pd
from scipy import special

import rrmodels as rr

DESIGN = rr.designs.multilevel(cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4)
TRUTH = {"cut1": 1.0, "cut2": 2.2, "cut3": 3.2, "experience": 0.08, "age": 0.01, "female": -0.5}


def simulate_model(rng, n=2000):
    age, female = rng.integers(20, 66, n), rng.integers(0, 2, n)
    experience = 0.5 * (age - 20) - 2 * female + rng.gamma(4, 2.5, n)
    linear_predictor = (
        TRUTH["experience"] * experience + TRUTH["age"] * age + TRUTH["female"] * female
    )
    cutpoints = [TRUTH[f"cut{j}"] for j in (1, 2, 3)]
    answer = DESIGN.simulate(
        np.searchsorted(cutpoints, linear_predictor + rng.logistic(size=n)), rng
    )
    has_income = answer > 0
    log_odds = 1.4 - 0.9 * has_income + (0.02 - 0.045 * has_income) * (age - 42) + 0.3 * female
    experience[rng.random(n) > special.expit(log_odds)] = np.nan
    frame = pd.DataFrame({"d": answer, "experience": experience, "age": age, "female": female})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rr.exceptions.MissingValueWarning)
        return rr.RRModel.from_formula("d ~ experience + age + female", frame, design=DESIGN)


ESTIMATORS = {
    "Complete cases": lambda model: model.fit(),
    "IPW": lambda model: model.fit_ipw(),
    "MI": lambda model, rng: model.fit_mi(rng=rng),
}


def main(n_replicates=1000, rng=1, n_jobs=None):
    table = rr.planning.monte_carlo(
        simulate_model, ESTIMATORS, TRUTH, n_replicates, rng=rng, n_jobs=n_jobs
    )
    return table[["truth", "bias", "sd", "mean_std_err", "coverage", "failures"]]


if __name__ == "__main__":
    print(main().round(4).to_string())
