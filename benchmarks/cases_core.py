"""Fits of the core models, from each interface."""

import numpy as np
import statsmodels.api as sm
from harness import KINDS, Seconds, register_case, simulate_covariates, simulate_survey
from r_baselines import format_masked_family, make_r_baseline

import rrmodels as rr

FORCED = rr.designs.forced_response(p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6)
FOUR_CATEGORIES = rr.designs.local_privacy(epsilon=2.5, categories=4)


def fit_model(rhs, frame, design=FORCED, **options):
    return rr.RRModel.from_formula(f"y ~ {rhs}", frame, design=design).fit(**options)


def fit_logit(rhs, frame, **options):
    return sm.Logit.from_formula(f"y ~ {rhs}", frame).fit(disp=0, **options)


for kind in KINDS:
    targets = {2_500: 1.25, 100_000: 1.0} if kind == "numeric" else None

    @register_case(f"binary fit, formula, {kind}", "Logit", targets=targets)
    def _(n, kind=kind):
        frame, rhs = simulate_survey(n, FORCED, kind)
        return lambda: fit_model(rhs, frame).bse, lambda: fit_logit(rhs, frame).bse

    @register_case(f"multinomial fit, formula, {kind}", "MNLogit")
    def _(n, kind=kind):
        frame, rhs = simulate_survey(n, FOUR_CATEGORIES, kind)
        return (
            lambda: fit_model(rhs, frame, FOUR_CATEGORIES).bse,
            lambda: sm.MNLogit.from_formula(f"y ~ {rhs}", frame).fit(disp=0).bse,
        )


@register_case("binary fit, formula, beside R", "glm", baseline_rows=100_000)
def _(n):
    frame, rhs = simulate_survey(n, FORCED)
    # Several fits in one R process, to amortize its start-up time.
    repeat_count = max(1, 100_000 // n)
    glm = make_r_baseline(
        f"for (i in 1:{repeat_count}) vcov(glm(y ~ {rhs}, {format_masked_family(FORCED)}, data))",
        frame,
    )
    return lambda: fit_model(rhs, frame).bse, glm and (lambda: Seconds(glm() / repeat_count))


@register_case("binary fit, formula, 10 covariates", "Logit", (1_000_000,))
def _(n):
    frame, rhs = simulate_survey(n, FORCED)
    frame[["x8", "x9"]] = np.random.default_rng(2).normal(size=(n, 2))
    rhs += " + x8 + x9"
    return lambda: fit_model(rhs, frame).bse, lambda: fit_logit(rhs, frame).bse


@register_case("binary fit, once read, string", "reading the rows")
def _(n):
    frame, rhs = simulate_survey(n, FORCED, "string")
    model = rr.RRModel.from_formula(f"y ~ {rhs}", frame, design=FORCED)
    return lambda: model.fit().bse, lambda: rr.RRModel.from_formula(
        f"y ~ {rhs}", frame, design=FORCED
    )


@register_case("binary fit, arrays", "Logit")
def _(n):
    frame, _ = simulate_survey(n, FORCED)
    y, exog = frame["y"].to_numpy(), np.column_stack([np.ones(n), simulate_covariates(n)[0]])
    return (
        lambda: rr.RRModel(y, exog, design=FORCED).fit().bse,
        lambda: sm.Logit(y, exog).fit(disp=0).bse,
    )


@register_case("prevalence, from answers", "Logit")
def _(n):
    frame, _ = simulate_survey(n, FORCED)
    return (
        lambda: rr.RRModel(frame["y"], design=FORCED).fit().bse,
        lambda: fit_logit("1", frame).bse,
    )


@register_case("prevalence, from counts", "Logit on the rows")
def _(n):
    frame, _ = simulate_survey(n, FORCED)
    counts = frame["y"].value_counts().to_dict()
    return (
        lambda: rr.RRModel.from_counts(counts, design=FORCED).fit().bse,
        lambda: fit_logit("1", frame).bse,
    )


for name, options in {
    "EM": {"method": "em"},
    "BFGS": {"method": "bfgs"},
    "penalty": {"penalty": "normal"},
    "HC1": {"cov_type": "HC1"},
}.items():

    @register_case(f"binary fit, {name}", "Logit")
    def _(n, options=options):
        frame, rhs = simulate_survey(n, FORCED)
        return lambda: fit_model(rhs, frame, **options).bse, lambda: fit_logit(rhs, frame).bse


@register_case("binary fit, clusters of 10", "Logit with clusters")
def _(n):
    frame, rhs = simulate_survey(n, FORCED)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(n) // 10}}
    return (
        lambda: fit_model(rhs, frame, **options).bse,
        lambda: fit_logit(rhs, frame, **options).bse,
    )


@register_case("binary fit, p by row", "Logit")
def _(n):
    frame, rhs = simulate_survey(n, rr.designs.warner(p=0.85))
    frame["p"] = np.random.default_rng(0).integers(80, 91, n) / 100
    return (
        lambda: rr.WarnerRR.from_formula(f"y ~ {rhs}", frame, p="p").fit().bse,
        lambda: fit_logit(rhs, frame).bse,
    )


@register_case("non-compliance fit", "Logit")
def _(n):
    arms = rr.designs.extended_crosswise(p=0.1, arms=(0, 1))
    (first, rhs), (second, _) = (simulate_survey(n, design) for design in arms.values())
    arm, is_noncompliant = np.arange(n) % 2, np.arange(n) % 7 == 0
    frame = first.assign(arm=arm, y=np.where(arm, second["y"], first["y"]) * ~is_noncompliant)
    options = {"design": arms, "arm": "arm", "noncompliance": rr.AlwaysAnswer(0)}
    return (
        lambda: rr.RRModel.from_formula(f"y ~ {rhs}", frame, **options).fit().bse,
        lambda: fit_logit(rhs, frame).bse,
    )


@register_case("trait as a predictor, fit", "Logit")
def _(n):
    frame, rhs = simulate_survey(n, FORCED)
    frame["z"] = frame["truth"] + np.random.default_rng(5).normal(size=n)
    options = {"design": FORCED, "outcome": f"z ~ trait + {rhs}"}
    return (
        lambda: rr.PredictorRR.from_formula(f"y ~ {rhs}", frame, **options).fit().bse,
        lambda: fit_logit(rhs, frame).bse,
    )
