import copy
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from example_fits import FORCED, ODD_COLUMN, ODD_LEVELS, SURVEY, fit, get_example
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import rrmodels as rr
from rrmodels import graphics
from rrmodels.exceptions import LimitError, NotAvailableError

matplotlib = pytest.importorskip("matplotlib")
figures = pytest.importorskip("matplotlib.figure")


@pytest.fixture
def ax():
    return figures.Figure().subplots()


def get_points(ax):
    return [line for line in ax.lines if line.get_marker() not in ("None", "<", ">")]


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_row_labels(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def test_matplotlib_is_optional():
    code = (
        "import sys, rrmodels as rr\n"
        "assert 'matplotlib' not in sys.modules\n"
        "sys.modules['matplotlib'] = None\n"
        "rr.graphics.plot_privacy(rr.designs.direct(), prevalence=0.1, n=100)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: Plots need matplotlib" in run.stderr


def test_a_plot_creates_axes_by_default():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    new_ax = graphics.plot_prevalence({"a": get_example("counts"), "b": get_example("boundary")})
    assert get_row_labels(new_ax) == ["a", "b"]
    pyplot.close(new_ax.figure)


def test_prevalence_by_group(ax):
    result = rr.RRModel.from_formula("answer ~ 1", SURVEY, design=FORCED).fit()
    assert graphics.plot_prevalence(result, ["region", "female"], alpha=0.2, ax=ax) is ax
    expected = (SURVEY.groupby(["female", "region"]).answer.mean() - 1 / 6) * 1.5
    assert_allclose([line.get_xdata() for line in get_points(ax)], expected.unstack(), atol=1e-6)
    assert (get_row_labels(ax), get_legend_labels(ax)) == (["east", "north", "south"], ["0", "1"])
    limits = result.prevalence(["female", "region"], alpha=0.2).loc[0, ["ci_lower", "ci_upper"]]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], limits)
    assert "80%" in ax.get_xlabel()


def test_odds_ratios_of_several_fits(ax):
    results = {"small": get_example("small"), "large": get_example("large")}
    graphics.plot_coefficients(results, odds_ratios=True, ax=ax)
    assert ax.get_xscale() == "log"
    for line, result in zip(get_points(ax), results.values(), strict=True):
        names = [get_row_labels(ax)[round(at)] for at in line.get_ydata()]
        assert names == result.params.index[1:].tolist()
        assert_allclose(line.get_xdata(), np.exp(result.params[names]))


@pytest.mark.parametrize("odds_ratios", [False, True])
def test_a_diverged_coefficient_is_an_arrow(ax, odds_ratios):
    result = get_example("diverged")
    graphics.plot_coefficients(result, odds_ratios=odds_ratios, ax=ax)
    (arrow,) = (line for line in ax.lines if line.get_marker() == "<")
    row_index, limit = (
        get_row_labels(ax).index("region[T.north]"),
        result.conf_int().loc["region[T.north]", 1],
    )
    assert arrow.get_xydata().tolist() == [[ax.get_xlim()[0], row_index]]
    assert np.isnan(get_points(ax)[0].get_xdata()[row_index])
    assert ax.get_xlim()[0] < (np.exp(limit) if odds_ratios else limit)


def test_predictions_follow_the_coefficients(ax):
    b = get_example("large").params
    graphics.plot_predictions(
        get_example("large"), "age", by="female", at={"region": "south"}, ax=ax
    )
    for female, line in enumerate(ax.lines):
        age, probability = line.get_data()
        index = b["Intercept"] + b["region[T.south]"] + b["age"] * age + b["female"] * female
        assert_allclose(probability, special.expit(index))
    assert (len(ax.lines), ax.get_xlim()) == (2, (18, 75))
    assert ax.get_title("left") == "At region = south"


def test_typical_values_are_weighted(ax):
    counts = np.where((SURVEY.region == "north") & (SURVEY.age > 60), 9, 1)
    graphics.plot_predictions(fit("age + C(female) + region", freq_weights=counts), "female", ax=ax)
    assert "region = north" in ax.get_title("left")
    assert f"age = {np.median(SURVEY.age.repeat(counts)):g}" in ax.get_title("left")


@pytest.mark.parametrize(
    ("name", "x", "n_series"),
    [("arrays", "x1", 1), ("mixed", "x", 1), ("scrambled", "age", 1), ("mi", "z", 4)],
)
def test_predictions_of_other_models(ax, name, x, n_series):
    graphics.plot_predictions(get_example(name), x, ax=ax)
    assert len(ax.lines) == n_series
    assert all(np.ptp(line.get_ydata()) > 0 for line in ax.lines)
    assert ("mean" in ax.get_ylabel()) == (name == "scrambled")


def test_categories_follow_the_cutpoints(ax):
    b = get_example("ipw").params
    graphics.plot_categories(get_example("ipw"), "x", at={"z": 1}, labels=list("abcd"), ax=ax)
    cumulative = special.expit(b.to_numpy()[:3] - b["z"] - b["x"] * np.array([[0], [1]]))
    assert_allclose(
        [line.get_ydata() for line in ax.lines], np.diff(cumulative, prepend=0, append=1)
    )
    assert [text.get_text() for text in ax.get_xticklabels()] == list("abcd")


def test_item_profiles(ax):
    graphics.plot_items(get_example("latent"), items={"k1": "First", "k3": "k3"}, ax=ax)
    assert get_row_labels(ax) == ["First", "k3: never", "k3: once", "k3: often"]
    probabilities = np.array([line.get_xdata() for line in get_points(ax)])
    assert_allclose(probabilities[:, 0], [0.0594, 0.9068], atol=0.06)
    assert_allclose(probabilities[:, 1:].sum(axis=1), 1)


@pytest.mark.parametrize("yes", [0, 12])
def test_a_posterior_density_is_the_beta_density(ax, yes):
    model = rr.RRModel.from_counts({1: yes, 0: 40 - yes}, design=rr.designs.direct())
    graphics.plot_density(model.fit_bayes(rng=1), alpha=0.2, ax=ax)
    (x, y), beta = ax.lines[0].get_data(), stats.beta(yes + 1, 41 - yes)
    assert x.min() >= 0
    assert integrate.trapezoid(np.abs(y - beta.pdf(x)), x) < 0.03
    shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
    assert_allclose([shaded.min(), shaded.max()], beta.ppf([0.1, 0.9]), atol=0.004)


def test_a_density_reports_nonfinite_draws(ax):
    draws = get_example("bootstrap")
    high = draws.draws["female"].quantile(0.75)
    graphics.plot_density(draws, lambda b: {"f": np.log(high - b["female"]), "one": 1}, ax=ax)
    assert "25.0% of f" in ax.get_title("left")
    assert integrate.trapezoid(*ax.lines[0].get_data()[::-1]) == pytest.approx(0.75, abs=0.02)
    assert ax.lines[1].get_xdata().tolist() == [1, 1]


def test_power_over_n_and_over_prevalence(ax):
    graphics.plot_power(rr.designs.direct(), prevalence=0.3, null=0.2, alternative="larger", ax=ax)
    n, power = ax.lines[0].get_data()
    assert_allclose(power, special.ndtr((0.1 * n**0.5 - special.ndtri(0.95) * 0.4) / 0.21**0.5))
    assert power[0] < 0.8 < power[-1]
    graphics.plot_power({"a": FORCED}, prevalence=[0.3, 0.2], null=0.2, n=500, ax=ax)
    assert ax.lines[2].get_xydata()[0] == pytest.approx([0.2, 0.05])


def test_privacy_against_precision(ax):
    p = np.array([0.7, 0.8])
    designs = {"Warner": [rr.designs.warner(p=each) for each in p], "direct": rr.designs.direct()}
    graphics.plot_privacy(designs, prevalence=0.1, n=100, ax=ax)
    errors = np.sqrt((0.09 + p * (1 - p) / (2 * p - 1) ** 2) / 100)
    assert_allclose(ax.lines[0].get_data(), [special.logit(p), errors])
    assert_allclose(ax.lines[3].get_xydata(), [[ax.get_xticks()[-1], 0.03]])
    assert "infty" in ax.get_xticklabels()[-1].get_text()


def test_sensitivity(ax):
    proportions = np.array([0, 0.1, 0.2])
    table = get_example("counts").sensitivity(rr.AlwaysAnswer(0), proportions[::-1])
    graphics.plot_sensitivity(table, ax=ax)
    expected = (1208 / 2765 / (1 - proportions) - 0.3918) / 0.2164
    assert_allclose(ax.lines[0].get_data(), [proportions, expected], atol=1e-6)
    graphics.plot_sensitivity(
        get_example("ordinal").sensitivity(rr.AlwaysAnswer(0), [0, 0.1]), ax=ax
    )
    assert get_legend_labels(ax) == ["0", "1", "2", "3"]


def test_labels_stay_text(ax):
    graphics.plot_predictions(get_example("odd"), ODD_COLUMN, by="kind", ax=ax)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.StringIO(), format="svg")
    assert all(f">{level}</text>" in file.getvalue() for level in ODD_LEVELS[2:])


def test_bad_input_raises(ax):
    result, without_data = get_example("large"), copy.copy(get_example("large"))
    without_data.remove_data()
    many = pd.DataFrame(0.0, range(201), result.prevalence().columns)
    cases = [
        (ValueError, "Did you mean 'age'", graphics.plot_predictions, (result, "agee"), {}),
        (ValueError, "twice", graphics.plot_predictions, (result, "age"), {"by": "age"}),
        (
            ValueError,
            "one value",
            graphics.plot_predictions,
            (result, "age"),
            {"at": {"female": [0, 1]}},
        ),
        (
            ValueError,
            "with covariates",
            graphics.plot_predictions,
            (get_example("counts"), "age"),
            {},
        ),
        (NotAvailableError, "remove_data", graphics.plot_predictions, (without_data, "age"), {}),
        (ValueError, "two categories", graphics.plot_categories, (result,), {}),
        (
            ValueError,
            "4 different",
            graphics.plot_categories,
            (get_example("ipw"),),
            {"labels": "ab"},
        ),
        (TypeError, "LatentClassRR", graphics.plot_items, (result,), {}),
        (
            ValueError,
            "items holds",
            graphics.plot_items,
            (get_example("latent"),),
            {"items": ["z"]},
        ),
        (TypeError, "bootstrap", graphics.plot_density, (result,), {}),
        (TypeError, "estimate table", graphics.plot_sensitivity, (result,), {}),
        (ValueError, "share", graphics.plot_sensitivity, (result.prevalence(),), {}),
        (ValueError, "many values", graphics.plot_power, (FORCED,), {"prevalence": 0.1, "n": 9}),
        (LimitError, "201 rows", graphics.plot_estimates, (many,), {}),
        (TypeError, "one matplotlib Axes", graphics.plot_prevalence, (result,), {"ax": [ax]}),
    ]
    for error, message, plot, arguments, options in cases:
        with pytest.raises(error, match=message):
            plot(*arguments, **{"ax": ax} | options)
