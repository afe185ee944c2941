"""Surveys simulated from the latent class paper's Table 3: recovery, errors and test levels."""

import warnings

import numpy as np
import pandas as pd

import rrmodels as rr

DESIGN = rr.designs.warner(p=0.6082)
ITEMS = ["k1", "k2", "k3", "k4"]
TABLE_3 = pd.DataFrame(
    {
        "estimate": [0.2201, 0.0594, 0.1602, 0.0145, 0.0052, 0.9068, 0.8668, 0.1966, 0.1361],
        "std_err": [0.0127, 0.0097, 0.0095, 0.0033, 0.0019, 0.0262, 0.0257, 0.0166, 0.0142],
    },
    index=["prevalence", *(f"P({item}=1|truth={t})" for t in (0, 1) for item in ITEMS)],
)


def simulate_survey(rng, unrelated=False):
    return rr.datasets.simulate_latent_class(unrelated=unrelated, rng=rng)


def fit_model(data):
    return rr.LatentClassRR(data["y"], items=data[ITEMS], design=DESIGN).fit()


def compute_rejections(data):
    result = fit_model(data)
    pvalues = {
        "link test": result.link_test().pvalue,
        "fit test, deviance": result.gof("deviance").pvalue,
        "fit test, pairs": result.gof("pairs").pvalue,
        "any pair, adjusted": result.pairwise_residuals()["pvalue_adjusted"].min(),
    }
    return pd.Series(pvalues) < 0.05


def main(n_replicates=500):
    rng = np.random.default_rng(1)
    with warnings.catch_warnings():
        # The rarest item probability is occasionally estimated as 0.
        warnings.simplefilter("ignore", rr.exceptions.BoundaryWarning)
        table = rr.planning.monte_carlo(
            simulate_survey, fit_model, TABLE_3["estimate"], n_replicates, rng=rng
        )
        errors = [
            fit_model(simulate_survey(rng)).bootstrap(200, "cases", rng=rng).bse for _ in range(10)
        ]
        rates = {
            name: pd.DataFrame(
                [compute_rejections(simulate_survey(rng, unrelated)) for _ in range(count)]
            ).mean()
            for name, unrelated, count in [
                ("model true", False, n_replicates),
                ("classes unrelated", True, max(n_replicates // 10, 2)),
            ]
        }
    table = table[["truth", "mean", "sd", "mean_std_err", "coverage"]].assign(
        bootstrap_std_err=pd.DataFrame(errors).mean(), published_std_err=TABLE_3["std_err"]
    )
    rates = pd.DataFrame(rates)
    print(table.round(4).to_string())
    print("Share rejected at the 5% level", rates.round(3).to_string(), sep="\n")
    return table, rates


if __name__ == "__main__":
    main()
