"""Coverage of ScrambledRR's intervals in simulated surveys of one finite population."""

import numpy as np
import pandas as pd
from scipy import stats

import rrmodels as rr

DESIGN = rr.designs.diana_perri(p_truth=0.3, factor=stats.uniform(0, 2), shift=[-4, 0, 10])
POPULATION_SIZE, SCHOOL_COUNT = 1200, 120


def simulate_population():
    rng = np.random.default_rng(0)
    population = pd.DataFrame(
        {"x": rng.normal(size=POPULATION_SIZE), "school": np.arange(POPULATION_SIZE) % SCHOOL_COUNT}
    )
    population["older"] = population.x > 0
    effects = rng.normal(0, 4, SCHOOL_COUNT)[population.school]
    return population.assign(y=5 + 3 * population.x + effects + rng.gamma(2, 2, POPULATION_SIZE))


def main(n_replicates=4000):
    population = simulate_population()
    means = population.groupby("older").y.mean()
    truth = {
        "mean": population.y.mean(),
        "slope": np.polyfit(population.x, population.y, 1)[0],
        "difference": means[True] - means[False],
    }
    plans = {
        "with replacement": (
            lambda rng: population.sample(600, replace=True, random_state=rng),
            None,
        ),
        "half of the schools": (
            lambda rng: population[
                rng.permutation(SCHOOL_COUNT)[population.school] < SCHOOL_COUNT / 2
            ],
            rr.Survey(psu="school", fpc=SCHOOL_COUNT),
        ),
        "census": (lambda rng: population, rr.Survey(fpc=POPULATION_SIZE)),
    }
    tables = {}
    for name, (draw_sample, survey) in plans.items():

        def simulate_survey(rng, draw_sample=draw_sample):
            sample = draw_sample(rng)
            return sample.assign(z=DESIGN.simulate(sample.y.to_numpy(), rng))

        def compute_estimates(sample, survey=survey):
            model = rr.ScrambledRR.from_formula("z ~ x", sample, design=DESIGN, survey=survey)
            result = model.fit()
            slope = result.derive(lambda params: params["x"])
            rows = [result.mean(), slope, result.mean_difference("older")]
            return pd.concat(rows).set_axis(list(truth))

        tables[name] = rr.planning.monte_carlo(
            simulate_survey, compute_estimates, truth, n_replicates, rng=1
        )
    return pd.concat(tables)[["truth", "bias", "sd", "mean_std_err", "coverage"]]


if __name__ == "__main__":
    print(main().round(3))
