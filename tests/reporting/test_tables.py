import copy
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from example_fits import FITS, OTHERS, SURVEY, fit, get_example
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col

import rrmodels as rr
from rrmodels.reporting.tables import format_numbers


def get_cells(frame, term, column):
    at = frame.index.tolist().index(term)
    return frame[column].iloc[at : at + 2].tolist()


def test_a_direct_question_has_the_cells_of_statsmodels_logit():
    logit = smf.logit("answer ~ age + female + region", SURVEY).fit(disp=0)
    ours = fit("age + female + region", design=rr.designs.direct())
    frame = rr.table({"ours": ours, "logit": logit}, stars=(0.1, 0.05, 0.01)).as_frame()
    expected = summary_col([logit], stars=True, float_format="%.3f").tables[0].iloc[:10, 0]
    assert frame["ours"].iloc[:10].tolist() == expected.tolist()
    assert frame["logit"].iloc[:10].tolist() == expected.tolist()
    assert frame.loc["N"].tolist() == ["1,500", "1,500"]
    assert frame.loc["AIC", "ours"] == f"{logit.aic:.1f}"
    ratios = rr.table(ours, odds_ratios=True, alpha=0.1, stars=False, digits=2)
    low, high = np.exp(logit.conf_int(0.1).loc["female"])
    expected = [f"{np.exp(logit.params['female']):.2f}", f"[{low:.2f}, {high:.2f}]"]
    assert get_cells(ratios.as_frame(), "female", "(1)") == expected
    assert ratios.notes[0] == "Odds ratios, with 90% intervals in brackets."
    assert_allclose(ratios.estimates.loc["(1)", "pvalue"], logit.pvalues, rtol=1e-4)


def test_the_footer_has_the_design_n_and_covariance():
    table = rr.table(
        {"CC": get_example("ordinal"), "IPW": get_example("ipw"), "W": get_example("survey")}
    )
    frame, complete = table.as_frame(), rr.datasets.simulate_income()["x"].count()
    assert frame.loc["N"].tolist() == [str(complete), "1,000", "1,500"]
    assert frame.loc["AIC"].tolist()[1:] == ["", ""]
    assert frame.loc["Covariance type", ["CC", "W"]].tolist() == ["nonrobust", "survey"]
    design = next(note for note in table.notes if note.startswith("Design"))
    assert " for CC, IPW; Forced" in design
    assert get_cells(frame, "age", "CC") == ["", ""]


@pytest.mark.parametrize("name", FITS)
def test_every_fit_gives_the_same_table_without_its_data(name):
    result = get_example(name)
    table, bare = rr.table(result), copy.copy(result)
    assert_allclose(table.estimates["std_err"], result.bse)
    assert "Design: " in table.as_text()
    bare.remove_data()
    assert rr.table(pickle.loads(pickle.dumps(bare))).as_text() == table.as_text()


@pytest.mark.parametrize("name", OTHERS)
def test_draws_and_margins_are_columns(name):
    expected = get_example(name).summary_frame(0.2)
    found = rr.table(get_example(name), alpha=0.2).estimates
    assert_allclose(found[expected.columns], expected)


def test_estimate_tables_are_columns():
    shares = get_example("large").prevalence(["region", "female"], alpha=0.5)
    table = rr.table({"share": shares}, uncertainty="ci")
    assert get_cells(table.as_frame(), "south, 1", "share")[0] == f"{shares.iloc[-1, 0]:.3f}"
    assert "95%" not in table.as_text()
    assert list(shares.columns) == ["estimate", "std_err", "ci_lower", "ci_upper"]


def test_diverged_and_boundary_estimates_have_intervals_and_no_stars():
    results = {name: get_example(name) for name in ("diverged", "boundary", "counts", "mixed")}
    frame = rr.table(results).as_frame()
    high = results["diverged"].conf_int().loc["region[T.north]", 1]
    assert get_cells(frame, "region[T.north]", "diverged") == ["diverged", f"[-inf, {high:.3f}]"]
    value, interval = get_cells(frame, "prevalence", "boundary")
    assert (value, interval[:8]) == ("0.000", "[0.000, ")
    assert get_cells(frame, "prevalence", "counts") == ["0.208", "(0.044)"]
    assert "*" not in frame.loc["sd_intercept", "mixed"]
    assert frame.loc["Status"].tolist() == ["diverged", "boundary", "", ""]
    ratios = rr.table(results["diverged"], odds_ratios=True).as_frame()
    assert get_cells(ratios, "region[T.north]", "(1)") == [
        "diverged",
        f"[0.000, {np.exp(high):.3f}]",
    ]


def test_terms_choose_order_and_label_the_rows():
    table = rr.table(
        [get_example("small"), get_example("large")], terms={"region": "Area", "age": "Age"}
    )
    assert table.as_frame().index[:7:2].tolist() == ["Area: north", "Area: south", "Age", "N"]


def test_a_small_coefficient_keeps_its_size():
    result = fit("days", SURVEY.assign(days=SURVEY.age * 365))
    value, error = get_cells(rr.table(result, stars=False).as_frame(), "days", "(1)")
    assert float(value) == pytest.approx(result.params["days"], rel=0.1)
    assert float(error.strip("()")) == pytest.approx(result.bse["days"], rel=0.34)


@given(st.floats(-1e30, 1e30, allow_subnormal=False), st.integers(0, 8))
def test_no_number_is_rounded_away(value, digits):
    assert float(format_numbers([value], digits)[0]) == pytest.approx(value, rel=0.5, abs=0)


def test_digits_line_up_in_text():
    lines = rr.table(get_example("large")).as_text().splitlines()[3:13]
    assert len({line.rindex(".") for line in lines}) == 1


def test_csv_holds_the_cells():
    table = rr.table([get_example("small"), get_example("large")])
    read = pd.read_csv(io.StringIO(table.as_csv()), index_col=0, dtype=str, keep_default_na=False)
    assert read.iloc[:10].to_numpy().tolist() == table.as_frame().iloc[:10].to_numpy().tolist()


@pytest.mark.parametrize("name", ["odd", "ipw", "mixed", "scrambled"])
def test_summary_col_takes_our_results(name):
    result = get_example(name)
    found = summary_col([result], float_format="%.3f").tables[0].iloc[:, 0]
    assert found[result.params.index].tolist() == [f"{value:.3f}" for value in result.params]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["a", "b"]}, "1 different names"),
        ({"terms": ["agee"]}, "Did you mean 'age'"),
        ({"terms": []}, "terms is empty"),
        ({"uncertainty": "sd"}, "uncertainty='sd'"),
        ({"digits": -1}, "digits"),
        ({"alpha": 95}, "alpha"),
        ({"stars": [5]}, "write 0.05"),
    ],
)
def test_bad_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        rr.table(get_example("small"), **options)


def test_bad_results_raise():
    with pytest.raises(TypeError, match=r"fit\(\) first"):
        rr.table(get_example("small").model)
    with pytest.raises(TypeError, match="ci_lower"):
        rr.table(SURVEY)
    with pytest.raises(ValueError, match="empty"):
        rr.table([])
    for name in ("scrambled", "counts", "posterior"):
        with pytest.raises(ValueError, match=r"dds.ratios"):
            rr.table(get_example(name), odds_ratios=True)
    with pytest.raises(ValueError, match="label"):
        rr.table(get_example("small")).as_latex(label="a}b")


def test_columns_describe_their_estimates():
    frame = rr.datasets.simulate_survey(design=rr.designs.warner(p=0.9))
    frame["band"] = pd.cut(frame["age"], [17, 40, 75])
    survey = rr.Survey(weights="age", strata="region")
    fit = rr.WarnerRR.from_formula("answer ~ band", frame, p=0.9, survey=survey).fit()
    boot = fit.bootstrap(50, rng=1)
    cells = rr.table({"fit": fit, "boot": boot, "margins": fit.get_margeff()}).as_frame()
    assert cells.loc["Marginal effects"].tolist() == ["", "", "averaged over the respondents"]
    assert set(cells.loc["Sample"]) == {"weighted by age, 3 strata, 1,997 degrees of freedom"}
    assert set(cells.loc["N"]) == {"2,000"}
    ratios = rr.table(boot, odds_ratios=True).estimates.loc["(1)"]
    assert ratios.loc["band[T.(40, 75]]", "ci_upper"] == pytest.approx(
        np.exp(boot.conf_int().iloc[1, 1])
    )
    with pytest.raises(ValueError, match=r"alpha=0\.01 cannot change"):
        rr.table(fit.prevalence(), alpha=0.01)
