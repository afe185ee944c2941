"""The random intercept model, against lme4's glmer with 15 quadrature points and the same link."""

import numpy as np
import pandas as pd
from harness import register_case
from r_baselines import format_masked_family, make_r_baseline

import rrmodels as rr

FORCED = rr.designs.forced_response(p_truth=3 / 4, p_yes=1 / 6, p_no=1 / 12)
ORDINAL = rr.designs.forced_category(p_truth=0.76, p_forced=[0.06] * 4, ordered=True)


def simulate_answers(n, group_size, design=FORCED):
    """Return `n` simulated answers in groups of `group_size`."""
    rng, truth_count = np.random.default_rng(0), len(design.truths)
    group, item = np.divmod(np.arange(n), group_size)
    frame = pd.DataFrame({"group": group, "item": np.array(list("abc"))[item % 3]})
    frame["male"], frame["x"] = rng.integers(2, size=n)[group], rng.normal(size=n)
    linear_predictor = np.array([-1, -0.2, -2])[item % 3] + 0.3 * frame["male"] + 0.3 * frame["x"]
    latent = linear_predictor + rng.normal(0, 0.8, n)[group] + rng.logistic(size=n)
    frame["y"] = design.simulate(
        np.searchsorted(np.arange(truth_count - 1) - (truth_count - 2), latent), rng
    )
    return frame


def fit_model(frame, rhs, design=FORCED):
    return rr.MixedRR.from_formula(f"y ~ {rhs}", frame, design=design, groups="group").fit()


for name, rhs, group_size, sizes in [
    ("3 items, factors", "item + male", 3, (300, 4_500, 100_000, 1_000_000)),
    ("3 items, numeric", "item + male + x", 3, (300, 4_500, 100_000, 1_000_000)),
    ("groups of 2,000", "item + x", 2_000, (20_000, 200_000)),
]:

    @register_case(
        f"mixed fit, {name}", "glmer", sizes, {4_500: 0.1} if group_size == 3 else None, 20_000
    )
    def _(n, rhs=rhs, group_size=group_size):
        frame = simulate_answers(n, group_size)
        code = f"glmer(y ~ {rhs} + (1 | group), data, {format_masked_family(FORCED)}, nAGQ = 15)"
        baseline = make_r_baseline(code, frame, ["lme4"])
        return lambda: fit_model(frame, rhs).bse, baseline


@register_case("mixed fit, ordinal", "binary fit", (300, 4_500, 100_000))
def _(n):
    ordinal, binary = simulate_answers(n, 3, ORDINAL), simulate_answers(n, 3)
    return (
        lambda: fit_model(ordinal, "item + x", ORDINAL).bse,
        lambda: fit_model(binary, "item + x").bse,
    )


for name, call in {
    "summary": lambda result: result.summary(),
    "prevalence by item": lambda result: result.prevalence(by="item"),
    "margins": lambda result: result.get_margeff(),
    "group effects": lambda result: result.group_effects(),
    "bootstrap of 20": lambda result: result.bootstrap(20, rng=1),
}.items():

    @register_case(f"mixed {name}", "its fit", (300, 4_500, 100_000))
    def _(n, call=call):
        frame = simulate_answers(n, 3)
        result = fit_model(frame, "item + x")
        return lambda: call(result), lambda: fit_model(frame, "item + x")
