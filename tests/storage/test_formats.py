"""Files of every released format still load completely.

For a new format, add its file with: python tests/storage/test_formats.py
"""

import copy
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import suppress_warnings
from numpy.testing import assert_allclose
from scipy import stats

import rrmodels as rr
from rrmodels import designs, storage

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"


class ProbitWarner(rr.WarnerRR):
    def loglikeobs(self, params):
        return stats.bernoulli.logpmf(self.endog, 0.05 + 0.9 * stats.norm.cdf(self.exog @ params))


def fit_every_result_type():
    rng, n, warner = np.random.default_rng(0), 240, designs.warner(p=0.95)
    frame = rr.datasets.simulate_survey(n, design=warner)
    frame = frame.assign(
        unit=np.arange(n) % 30,
        z=frame["truth"] + rng.normal(size=n),
        gappy=frame["age"].mask(rng.random(n) < 0.2),
    )
    frame["band"] = np.where(frame["age"] > 40, "old", "young")
    income, items = rr.datasets.simulate_income(n), rr.datasets.simulate_latent_class(n)
    multilevel = rr.TwoStageMRR.from_formula(
        "d ~ x + z", income, cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4
    )
    incomplete = rr.WarnerRR.from_formula("answer ~ center(gappy) + z", frame, p=0.95)
    counts, arms = {1: 70, 0: 130}, designs.extended_crosswise(p=0.2)
    combination = rr.CombinationQuestionnaire.from_counts(
        rr.datasets.cervical_cancer(), p=[1 / 3] * 3
    )
    baseline = rr.WarnerRR.from_formula("answer ~ center(age) + region", frame, p=0.95)
    results = {
        "formula": baseline.fit(),
        "clusters": baseline.fit(cov_type="cluster", cov_kwds={"groups": "unit"}, penalty="normal"),
        "survey": rr.RRModel.from_formula(
            "answer ~ band", frame, design=warner, survey=rr.Survey("age", psu="unit", fpc=90)
        ).fit(),
        "boundary": rr.TriangularRR.from_counts(counts, p=0.4).fit(),
        "crosswise": rr.CrosswiseRR.from_counts(counts, p=0.2).fit(),
        "forced": rr.ForcedResponseRR.from_counts(counts, p_truth=0.8, p_yes=0.1, p_no=0.1).fit(),
        "unrelated": rr.UnrelatedQuestionRR.from_counts(counts, p=0.7, p_innocuous=0.2).fit(),
        "non-compliance": rr.RRModel.from_counts(
            {1: {1: 610, 0: 390}, 2: {1: 290, 0: 710}},
            design=arms,
            noncompliance=rr.AlwaysAnswer(0),
        ).fit(),
        "ipw": multilevel.fit_ipw(surrogates=["s"]),
        "mi": multilevel.fit_mi(surrogates=["s"], n_imputations=3, rng=1),
        "logistic ipw": incomplete.fit_ipw(),
        "kernel mi": incomplete.fit_mi(n_imputations=2, rng=1),
        "latent": rr.LatentClassRR.from_formula(
            "y ~ 1", items, items=["k1", "k2", "I(k3 > 0)"], design=warner
        ).fit(),
        "mixed": rr.MixedRR.from_formula(
            "answer ~ female", frame, design=warner, groups="unit"
        ).fit(),
        "predictor": rr.PredictorRR.from_formula(
            "answer ~ 1", frame, outcome="z ~ age", design=warner
        ).fit(),
        "scrambled": rr.ScrambledRR.from_formula(
            "z ~ age", frame, design=designs.additive(shift=designs.Scrambler(mean=0, sd=0.5))
        ).fit(),
        "cards": rr.ScrambledRR(frame["z"], design=designs.additive(shift={-1: 0.5, 1: 0.5})).fit(),
        "distribution": rr.ScrambledRR(
            frame["z"], design=designs.additive(shift=stats.norm(0, 0.5))
        ).fit(),
        "override": ProbitWarner.from_formula("answer ~ female", frame, p=0.95).fit(),
        "composed": rr.RRModel.from_formula(
            "y ~ 1",
            items.assign(unit=np.arange(n) % 60),
            design=warner,
            items=["k1", "k2", "k3"],
            noncompliance=rr.AlwaysAnswer(0),
            groups="unit",
        ).fit(),
        "combination": combination.fit(),
        "posterior": combination.fit_bayes(draws=400, rng=1),
        "bootstrap": combination.fit().bootstrap(20, rng=1),
        "screening": rr.screen_items(items, "y", ["k1", "k2"], design=warner),
    }
    for name in ("formula", "latent", "mi"):
        results[f"{name} without data"] = bare = copy.copy(results[name])
        bare.remove_data()
    return results


def compute_values(result, name):
    """Return numbers that need the parameters, the rows, and the way that they were sampled."""
    if name == "screening":
        return {"statistic": result.table["statistic"].to_numpy(float)}
    actual = {"params": result.params, "bse": result.bse, "conf_int": result.conf_int()}
    # Saved draws hold no rows to average over.
    if name in ("bootstrap", "posterior"):
        return {key: np.asarray(values, float) for key, values in actual.items()}
    if hasattr(result, "prevalence"):
        actual["prevalence"] = result.prevalence()
    if hasattr(result, "predict") and "without data" not in name:
        actual["predict"] = result.predict()
    return {key: np.asarray(values, float) for key, values in actual.items()}


@pytest.mark.parametrize("number", range(1, storage.FORMAT + 1))
def test_a_released_format_loads_completely(number):
    for name, (result, expected) in pickle.loads(
        (SAVED_DIRECTORY / f"format_{number}.pickle").read_bytes()
    ).items():
        actual = suppress_warnings(compute_values, result, name)
        for key, values in expected.items():
            assert_allclose(actual[key], values, rtol=1e-6, atol=1e-8, err_msg=f"{name}: {key}")
        assert "==" in str(suppress_warnings(result.summary))


def test_the_current_file_holds_every_saved_class():
    content = (SAVED_DIRECTORY / f"format_{storage.FORMAT}.pickle").read_bytes()
    assert [tag for tag in storage.codec._CLASSES if tag.encode() + b"\x94" not in content] == []


if __name__ == "__main__":
    warnings.simplefilter("ignore", rr.exceptions.RRWarning)
    saved = {
        name: (result, compute_values(result, name))
        for name, result in fit_every_result_type().items()
    }
    with (SAVED_DIRECTORY / f"format_{storage.FORMAT}.pickle").open("xb") as file:
        pickle.dump(saved, file, protocol=4)
