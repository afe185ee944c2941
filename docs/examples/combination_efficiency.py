"""The efficiency of the design with a supplement, relative to the main questionnaire alone.

This repeats, on simulated surveys, the two comparisons of the paper that introduced the
combination questionnaire. The cells and the sample sizes are not from the paper.
"""

import pandas as pd

import rrmodels as rr

CELLS = {"theta1": 0.25, "theta2": 0.25, "theta3": 0.35, "theta4": 0.15}
P = (1 / 3, 1 / 3, 1 / 3)


def compare_designs(n_main, n_supplement, n_alone, n_replicates, rng):
    """Tabulate both designs. The first `n_main` respondents are common, for variance reduction."""

    def simulate_blocks(generator):
        cells = list(CELLS.values())
        return rr.datasets.simulate_combination(
            n_alone, n_supplement, cells=cells, p=P, rng=generator
        )["block"]

    def fit_blocks(blocks):
        result = rr.CombinationQuestionnaire(blocks, p=P).fit()
        table = result.conf_int(method="wald").set_axis(["ci_lower", "ci_upper"], axis=1)
        return table.assign(estimate=result.params, std_err=result.bse)

    estimators = {
        "combination": lambda blocks: fit_blocks(
            pd.concat([blocks[blocks <= 4].iloc[:n_main], blocks[blocks > 4]])
        ),
        "main alone": lambda blocks: fit_blocks(blocks[blocks <= 4]),
    }
    table = rr.planning.monte_carlo(simulate_blocks, estimators, CELLS, n_replicates, rng=rng)
    return table.assign(variance=table["sd"] ** 2)[["truth", "mean", "bias", "variance", "mse"]]


def main(n_replicates=1000):
    """Print and return the two tables."""
    tables = {
        "Equal total size: 250 + 250 against 500": compare_designs(
            250, 250, 500, n_replicates, rng=1
        ),
        "Equal main size: 500 + 500 against 500": compare_designs(
            500, 500, 500, n_replicates, rng=2
        ),
    }
    for title, table in tables.items():
        print(f"{title}\n{table.round(5)}\n")
    return tables


if __name__ == "__main__":
    main()
