"""Coverage in simulated stratified cluster samples from one simulated finite population."""

import numpy as np
import pandas as pd
from scipy import special

import rrmodels as rr

DESIGN = rr.designs.forced_response(p_truth=0.75, p_yes=0.15, p_no=0.1)
#: The number of schools in each stratum's population, and in its sample.
SCHOOL_COUNTS, SAMPLED_COUNTS = np.array([200, 100, 40, 20]), np.array([14, 12, 12, 12])
PUPILS_PER_SCHOOL = 30


def simulate_population():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(SCHOOL_COUNTS.sum()), PUPILS_PER_SCHOOL)
    stratum = np.repeat(np.arange(len(SCHOOL_COUNTS)), SCHOOL_COUNTS * PUPILS_PER_SCHOOL)
    x = rng.normal(size=len(school)) + rng.normal(0, 0.5, SCHOOL_COUNTS.sum())[school]
    linear_predictor = (
        -1.2 + 0.7 * x + 0.5 * stratum + rng.normal(0, 0.7, SCHOOL_COUNTS.sum())[school]
    )
    truth = rng.random(len(school)) < special.expit(linear_predictor)
    columns = {"stratum": stratum, "school": school, "schools": SCHOOL_COUNTS[stratum], "x": x}
    return pd.DataFrame(columns).assign(
        truth=truth.astype(int), female=rng.integers(2, size=len(x))
    )


def compute_estimates(data, survey=None):
    result = rr.RRModel.from_formula("y ~ x + female", data, design=DESIGN, survey=survey).fit()
    return pd.concat(
        [
            result.derive(lambda params: params[["Intercept", "x"]]),
            result.prevalence(),
            result.prevalence("female").loc[[1]].rename({1: "prevalence of girls"}),
        ]
    )


def main(n_replicates=10_000):
    population = simulate_population()
    # The target is the census fit to the expected frequencies of the masked answers.
    probabilities = DESIGN.matrix[:, population["truth"]]
    expected = pd.concat(
        [population.assign(y=y, w=probabilities[y]) for y in (0, 1)], ignore_index=True
    )
    truth = compute_estimates(expected, rr.Survey(weights="w"))["estimate"]

    def simulate_survey(rng):
        strata = zip(
            SCHOOL_COUNTS.cumsum() - SCHOOL_COUNTS, SCHOOL_COUNTS, SAMPLED_COUNTS, strict=True
        )
        sampled_schools = [first + rng.choice(size, n, replace=False) for first, size, n in strata]
        sample = population[population["school"].isin(np.concatenate(sampled_schools))]
        return sample.assign(y=DESIGN.simulate(sample["truth"], rng))

    survey = rr.Survey(strata="stratum", psu="school", fpc="schools")
    estimators = {
        "survey": lambda data: compute_estimates(data, survey),
        "ignored": compute_estimates,
    }
    return rr.planning.monte_carlo(simulate_survey, estimators, truth, n_replicates, rng=1)


if __name__ == "__main__":
    print(main().round(3).to_string())
