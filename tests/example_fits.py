"""Fits of simulated surveys, one of every kind, for the tests of tables and plots."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import rrmodels as rr
from rrmodels.exceptions import RRWarning

FORCED = rr.designs.forced_response(p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6)
SURVEY = rr.datasets.simulate_survey(1500)
#: Names with special characters of LaTeX, HTML, a spreadsheet or matplotlib.
ODD_LEVELS = ["#1 base", "<b>R&D</b>", "=2+3", "_$5 to $10", "{x}^\\y~"]
ODD_COLUMN = "pay_% <5 & up"


def fit(terms, data=SURVEY, design=FORCED, **options):
    return rr.RRModel.from_formula(f"answer ~ {terms}", data, design=design, **options).fit()


def _fit_special_names():
    kind = np.resize(ODD_LEVELS, len(SURVEY))
    return fit(f'Q("{ODD_COLUMN}") + kind', SURVEY.assign(**{ODD_COLUMN: SURVEY.age}, kind=kind))


def _fit_diverged():
    return fit("female + region", SURVEY.assign(answer=SURVEY.answer * (SURVEY.region != "north")))


def _fit_income():
    data = rr.datasets.simulate_income()
    return rr.TwoStageMRR.from_formula(
        "d ~ x + z", data, cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4
    )


def _fit_latent():
    data = rr.datasets.simulate_latent_class()
    data["k3"] = pd.Categorical.from_codes(
        np.minimum(data.k3 * 2 + data.k4, 2), ["never", "once", "often"]
    )
    design = rr.designs.warner(p=0.6082)
    return rr.LatentClassRR.from_formula(
        "y ~ 1", data, items=["k1", "k2", "k3"], design=design
    ).fit()


def _fit_mixed():
    rng = np.random.default_rng(1)
    person, x = np.repeat(np.arange(150), 6), rng.normal(size=900)
    truth = (x + rng.normal(0, 1.5, 150)[person] + rng.logistic(size=900) > 0).astype(int)
    data = pd.DataFrame({"y": FORCED.simulate(truth, rng), "x": x, "person": person})
    return rr.MixedRR.from_formula("y ~ x", data, design=FORCED, groups="person").fit()


def _fit_scrambled():
    data = SURVEY.assign(z=SURVEY.age / 10 + np.random.default_rng(2).normal(size=len(SURVEY)))
    return rr.ScrambledRR.from_formula(
        "z ~ age + female", data, design=rr.designs.unscrambled()
    ).fit()


def _fit_predictor():
    data = SURVEY.assign(score=SURVEY.truth + np.random.default_rng(3).normal(size=len(SURVEY)))
    return rr.PredictorRR.from_formula(
        "answer ~ age", data, outcome="score ~ trait", design=FORCED
    ).fit()


def _fit_combination():
    return rr.CombinationQuestionnaire.from_counts(
        main=[55, 219, 276, 103], supplement=[43, 59], p=(1 / 3,) * 3
    )


FITS = {
    "small": lambda: fit("age"),
    "large": lambda: fit("age + female + region"),
    "arrays": lambda: rr.RRModel(
        SURVEY.answer.to_numpy(), np.column_stack([np.ones(1500), SURVEY.age]), design=FORCED
    ).fit(),
    "counts": lambda: rr.WarnerRR.from_counts({1: 1208, 0: 1557}, p=0.6082).fit(),
    "boundary": lambda: rr.WarnerRR.from_counts({1: 140, 0: 360}, p=0.7).fit(),
    "survey": lambda: fit(
        "age + female", survey=rr.Survey(weights=1 + SURVEY.female, psu=SURVEY.index % 40)
    ),
    "odd": _fit_special_names,
    "diverged": _fit_diverged,
    "ordinal": lambda: _fit_income().fit(),
    "ipw": lambda: _fit_income().fit_ipw(surrogates=["s"]),
    "mi": lambda: _fit_income().fit_mi(surrogates=["s"], n_imputations=5, rng=1),
    "latent": _fit_latent,
    "mixed": _fit_mixed,
    "scrambled": _fit_scrambled,
    "predictor": _fit_predictor,
    "combination": lambda: _fit_combination().fit(),
}
OTHERS = {
    "bootstrap": lambda: get_example("large").bootstrap(400, rng=1),
    "posterior": lambda: _fit_combination().fit_bayes(draws=20_000, rng=1),
    "margins": lambda: get_example("large").get_margeff(),
}


@cache
def get_example(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RRWarning)
        return (FITS | OTHERS)[name]()
