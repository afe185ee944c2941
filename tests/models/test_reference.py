"""Real surveys, against independent fits and the R packages."""

import numpy as np
import pytest
from helpers import suppress_warnings
from numpy.testing import assert_allclose

import rrmodels as rr
from rrmodels import designs
from rrmodels.exceptions import ConvergenceWarning, MissingValueWarning

NIGERIA = (
    'Q("rr.q1") ~ cov.asset.index + cov.married + I(cov.age / 10) + I((cov.age / 10) ** 2)'
    " + cov.education + cov.female"
)
FORCED = {"p_truth": 2 / 3, "p_yes": 1 / 6, "p_no": 1 / 6}
PLAGIARISM = {"DQ": designs.direct(), "Crosswise": designs.crosswise(p=0.25)}
LINKS = ["logit", "probit", "cloglog", "cauchit"]


def check_against_reference(model, entry, groups=None):
    expected, result = entry["independent"], model.fit()

    def assert_close(actual, key):
        assert_allclose(actual, list(expected[key].values()), rtol=1e-6, atol=1e-8)

    assert (result.status, result.nobs) == ("converged", entry["n"])
    assert result.llf == pytest.approx(expected["loglik"], abs=1e-8)
    assert_close(result.params, "coef")
    assert_close(result.bse, "se_observed")
    assert_close(model.fit(cov_type="expected").bse, "se_expected")
    assert_close(model.fit(cov_type="HC0").bse, "se_sandwich_HC0_observed_bread")
    for method in ("em", "bfgs"):
        assert_close(model.fit(method=method).params, "coef")
    if groups:
        clustered = model.fit(
            cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}
        )
        assert_close(clustered.bse, "se_cluster_observed_bread_no_small_sample_factor")
    known = [
        expected["mean_fitted_prevalence"],
        expected["mean_fitted_prevalence_se_delta_observed"],
    ]
    assert_allclose(result.prevalence().iloc[0, :2], known, rtol=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cauchit"])
def test_nigeria(reference, link):
    model = suppress_warnings(
        rr.ForcedResponseRR.from_formula,
        NIGERIA,
        reference.data("nigeria.csv"),
        link=link,
        **FORCED,
    )
    check_against_reference(model, reference.peers[f"nigeria_{link}"])


def test_nigeria_summary_and_predictions(reference):
    frame = reference.data("nigeria.csv")
    with pytest.warns(MissingValueWarning, match="34 rows"):
        result = rr.ForcedResponseRR.from_formula(NIGERIA, frame, **FORCED).fit()
    text = str(result.summary())
    for part in (
        "-1540.118",
        "p_truth=0.6667",
        "observed information",
        "converged",
        "34 rows",
        "0.2621",
    ):
        assert part in text
    posterior, predicted = reference.peers["nigeria_predictions"]["results"]
    assert_allclose(
        result.predict(which="posterior")[:5], posterior["posterior_given_answer_first5"], atol=1e-6
    )
    # This reference package stops early and differentiates numerically.
    assert_allclose(result.get_prediction().summary_frame()[:5], predicted["first5"], atol=1e-4)
    null_fit = suppress_warnings(rr.ForcedResponseRR, frame["rr.q1"], **FORCED).fit()
    known = reference.peers["nigeria_prevalence"]["results"][1]
    assert_allclose(null_fit.prevalence().iloc[0, :2], [known["prevalence"], known["se"]])


def plagiarism(reference, link):
    formula, frame = "response ~ Gender + RR + pp + age", reference.data("plagiarism.csv")
    return suppress_warnings(
        rr.RRModel.from_formula, formula, frame, design=PLAGIARISM, arm="RRmodel", link=link
    )


@pytest.mark.parametrize("link", LINKS)
def test_plagiarism(reference, link):
    check_against_reference(
        plagiarism(reference, link), reference.peers[f"plagiarism_{link}"], "id"
    )


def test_plagiarism_fit_tests_and_groups(reference):
    result, known = (
        plagiarism(reference, "logit").fit(),
        reference.peers["plagiarism_gof"]["results"][0],
    )
    for kind in ("pearson", "deviance"):
        assert_allclose(
            result.gof(kind), [known[kind][k] for k in ("stat", "pvalue", "df")], rtol=1e-6
        )
    frame = reference.data("plagiarism.csv")
    shares = rr.RRModel.from_formula("response ~ 1", frame, design=PLAGIARISM, arm="RRmodel").fit()
    known = [
        [line["prevalence"], line["se"]]
        for line in reference.peers["plagiarism_prevalence"]["results"]
    ]
    assert_allclose(shares.prevalence(by="question").iloc[:, :2], known, rtol=1e-7)


@pytest.mark.parametrize("link", LINKS)
def test_mturk_with_probabilities_by_row(reference, link):
    frame = reference.data("mturk.csv").query("Question == 'shoplifting'")
    without = np.where(frame["RRmodel"] == "Crosswise", 1, frame["RRp2"]) * (1 - frame["RRp1"])
    frame = frame.assign(
        no=1 - without, yes=frame["RRp1"] + without * (frame["RRmodel"] != "Crosswise")
    )

    class Any(rr.RRModel):
        make_design = staticmethod(designs.misclassified)

    formula = "RR_response ~ C(RRmodel, levels=['DQ', 'Crosswise', 'UQM', 'Forced']) + gender + age"
    model = suppress_warnings(
        Any.from_formula, formula, frame, sensitivity="yes", specificity="no", link=link
    )
    check_against_reference(model, reference.peers[f"mturk_shoplifting_pooled_{link}"], "id")


@pytest.mark.parametrize("method", ["newton", "em", "bfgs"])
@pytest.mark.parametrize("number", ["01", "03", "05", "06", "07", "09", "10", "11"])
def test_hard_surveys_get_their_verdict(simulated, number, method):
    (path,) = (simulated.directory / "hard").glob(f"{number}_*.json")
    case = simulated.read_json(path)
    design = designs.misclassified(sensitivity=case["yes_if_1"], specificity=1 - case["yes_if_0"])
    model = rr.RRModel.from_formula(
        case["formula"], simulated.read_csv(path.with_suffix(".csv")), design=design
    )
    if known := case["global_maximum"]:
        result = model.fit(method=method)
        assert_allclose(
            [result.params, result.bse], [known["coef"], known["se_observed"]], rtol=1e-6
        )
        return
    with pytest.warns(ConvergenceWarning):
        result = model.fit(method=method)
    loglikes = {
        "diverged": case["best_divergent_loglik"],
        "local": (case["best_finite_local_maximum"] or {}).get("loglik"),
    }
    assert result.llf == pytest.approx(loglikes[result.status], abs=1e-6)
