"""Bias and coverage, in simulated surveys, of the non-compliance and predictor models."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import rrmodels as rr
from rrmodels import designs

ROW_COUNT, NONCOMPLIANCE_RATE = 3000, 0.2
TRAIT = {"Intercept": -0.5, "x": 0.8}
FORCED = designs.forced_response(p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6)
RULES = {
    "always no": (rr.AlwaysAnswer(0), {p: designs.triangular(p=p) for p in (0.2, 0.7)}),
    "lie detector": (rr.LieDetector(), {p: designs.mangat(p=p) for p in (0.3, 0.9)}),
    "unknown rate": (
        rr.UnknownRate(),
        {p: designs.unrelated_question(p=p, p_innocuous=0) for p in (0.3, 0.8)},
    ),
    "random, with an anchor": (rr.RandomAnswer("anchor"), {0.15: designs.crosswise(p=0.15)}),
}


def simulate_respondents(rng):
    x = rng.normal(size=ROW_COUNT)
    return pd.DataFrame({"x": x, "truth": rng.random(ROW_COUNT) < special.expit(-0.5 + 0.8 * x)})


def simulate_noncompliance(rule, arms, rng):
    """Simulate a survey with the same non-compliers on the question and on the anchor item."""
    frame = simulate_respondents(rng).assign(arm=rng.choice(list(arms), ROW_COUNT), y=0, anchor=0)
    is_noncompliant = rng.random(ROW_COUNT) < NONCOMPLIANCE_RATE
    for label, design in arms.items():
        alternative = rr.Design(rule.other(design, label), partial=True)
        for column, truth in {"y": frame["truth"], "anchor": np.zeros(ROW_COUNT)}.items():
            answers = np.where(
                is_noncompliant, alternative.simulate(truth, rng), design.simulate(truth, rng)
            )
            frame[column] += answers * (frame["arm"] == label)
    return frame


def simulate_outcomes(rng):
    frame = simulate_respondents(rng)
    linear_predictor = 0.2 + 0.8 * frame["truth"] - 0.5 * frame["x"]
    return frame.assign(
        y=FORCED.simulate(frame["truth"], rng),
        linear=linear_predictor + rng.normal(size=ROW_COUNT),
        logistic=rng.random(ROW_COUNT) < special.expit(linear_predictor),
    )


def fit_model(model_class, frame, **options):
    return model_class.from_formula("y ~ x", frame, **options).fit()


def main(n_replicates=1000):
    studies = {
        name: (
            partial(simulate_noncompliance, rule, arms),
            partial(fit_model, rr.RRModel, design=arms, arm="arm", noncompliance=rule),
            TRAIT | {rule.parameter: NONCOMPLIANCE_RATE},
        )
        for name, (rule, arms) in RULES.items()
    }
    for family in ("linear", "logistic"):
        estimator = partial(
            fit_model, rr.PredictorRR, design=FORCED, outcome=f"{family} ~ trait + x"
        )
        studies[f"{family} outcome"] = (
            simulate_outcomes,
            estimator,
            TRAIT | {f"[{family}]trait": 0.8},
        )
    tables = {
        name: rr.planning.monte_carlo(*study, n_replicates, rng=1)
        for name, study in studies.items()
    }
    return pd.concat(tables, names=["model"])[
        ["truth", "bias", "sd", "mean_std_err", "coverage", "failures"]
    ]


if __name__ == "__main__":
    print(main().round(3).to_string())
