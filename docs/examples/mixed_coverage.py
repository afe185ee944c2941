"""Bias and coverage of the random-intercept model, on simulated surveys."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import rrmodels as rr

FORCED = rr.designs.forced_response(p_truth=3 / 4, p_yes=1 / 6, p_no=1 / 12)
ORDINAL = rr.designs.forced_category(p_truth=0.76, p_forced=[0.08] * 3, ordered=True)
ERROR_DISTRIBUTIONS = {"logit": stats.logistic, "probit": stats.norm}
SLOPE = 0.6

#: Design, link, groups, answers per group, the intercept's SD, and the latent cutpoints.
SCENARIOS = {
    "4 items": (FORCED, "logit", 1500, 4, 1.2, [1.0]),
    "clusters": (FORCED, "probit", 60, 50, 0.5, [0.6]),
    "ordinal": (ORDINAL, "logit", 600, 4, 1.0, [-0.5, 1.0]),
    "no variance": (FORCED, "logit", 1000, 4, 0.0, [1.0]),
}


def simulate_survey(design, link, n_groups, group_size, sd, cutpoints, rng):
    group, x = np.arange(n_groups).repeat(group_size), np.arange(n_groups * group_size) % 2
    latent = SLOPE * x + rng.normal(0, sd, n_groups)[group]
    latent += ERROR_DISTRIBUTIONS[link].rvs(size=len(x), random_state=rng)
    answers = design.simulate(np.searchsorted(cutpoints, latent), rng)
    return pd.DataFrame({"group": group, "x": x, "y": answers})


def compute_estimates(design, link, frame):
    result = rr.MixedRR.from_formula("y ~ x", frame, design=design, groups="group", link=link).fit()
    table = pd.concat([result.params, result.bse, result.conf_int()], axis=1)
    top_category = result.prevalence().iloc[-1]
    table.columns = top_category.index
    table.loc["top share"] = top_category
    return table


def main(n_replicates=1000):
    """Tabulate each scenario. The `power` of an SD of 0 is the size of a test at the 2.5% level."""
    tables = {}
    for name, scenario in SCENARIOS.items():
        design, link, _, _, sd, cutpoints = scenario
        linear_predictor = SLOPE * np.array([[0], [1]]) + sd * stats.norm.ppf(
            np.arange(0.5, 1e5) / 1e5
        )
        truth = {
            "x": SLOPE,
            "sd_intercept": sd,
            "top share": ERROR_DISTRIBUTIONS[link].sf(cutpoints[-1] - linear_predictor).mean(),
        }
        tables[name] = rr.planning.monte_carlo(
            partial(simulate_survey, *scenario),
            partial(compute_estimates, design, link),
            truth,
            n_replicates,
            rng=1,
        )
    return pd.concat(tables)


if __name__ == "__main__":
    print(main().round(3).to_string())
