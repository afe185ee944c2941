"""Table 1 of the two-stage multilevel paper: five estimators on simulated surveys.

The rows marked "Rubin" use the paper's variance, and the others the default.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import rrmodels as rr

TRUTH = {"cut1": -0.2, "cut2": 1.0, "cut3": 2.0, "x": -0.8, "z": -np.log(2)}
FULL_DATA_ERRORS = [0.1174, 0.1575, 0.2112, 0.1404, 0.1375]
#: The paper's mean standard errors.
PUBLISHED = {
    1: {
        "Full data": FULL_DATA_ERRORS,
        "Complete cases": [0.1447, 0.1903, 0.2629, 0.1710, 0.1672],
        "IPW": [0.1219, 0.1626, 0.2162, 0.1598, 0.1385],
        "MI1, Rubin": [0.1201, 0.1606, 0.2143, 0.1530, 0.1381],
        "MI2, Rubin": [0.1201, 0.1606, 0.2143, 0.1529, 0.1380],
    },
    2: {
        "Full data": FULL_DATA_ERRORS,
        "Complete cases": [0.1553, 0.2035, 0.2701, 0.1827, 0.1786],
        "IPW": [0.1236, 0.1648, 0.2187, 0.1686, 0.1388],
        "MI1, Rubin": [0.1207, 0.1615, 0.2153, 0.1559, 0.1382],
        "MI2, Rubin": [0.1207, 0.1614, 0.2152, 0.1558, 0.1382],
    },
}


def simulate_models(rng, scenario):
    """Return the models of one survey, with the full covariate and with the incomplete one."""
    frame = rr.datasets.simulate_income(1000, scenario=scenario, rng=rng)
    options = {"cards": (0.2, 0.1, 0.2, 0.4, 0.1), "n_levels": 4, "slopes": "lower"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rr.exceptions.MissingValueWarning)
        return [
            rr.TwoStageMRR.from_formula("d ~ x + z", data, **options)
            for data in (frame.assign(x=frame["x_full"]), frame)
        ]


def fit_imputed(models, rng, **options):
    return models[1].fit_mi(["s"], rng=rng, **options)


ESTIMATORS = {
    "Full data": lambda models: models[0].fit(),
    "Complete cases": lambda models: models[1].fit(),
    "IPW": lambda models: models[1].fit_ipw(["s"]),
    "MI1, Rubin": partial(fit_imputed, variance="rubin"),
    "MI2, Rubin": partial(fit_imputed, pool="scores", variance="rubin"),
    "MI1": fit_imputed,
    "MI2": partial(fit_imputed, pool="scores"),
}


def main(n_replicates=1000, rng=1, n_jobs=None):
    tables = {}
    for scenario, published in PUBLISHED.items():
        table = rr.planning.monte_carlo(
            partial(simulate_models, scenario=scenario),
            ESTIMATORS,
            TRUTH,
            n_replicates,
            rng=rng,
            n_jobs=n_jobs,
        )
        paper = pd.DataFrame(published, list(TRUTH)).unstack().reindex(table.index)
        summary = table[["bias", "sd", "mean_std_err", "coverage", "failures"]]
        tables[scenario] = summary.assign(published_std_err=paper)
    return pd.concat(tables, names=["scenario"])


if __name__ == "__main__":
    print(main().round(4).to_string())
