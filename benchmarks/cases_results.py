"""Post-estimation methods of a fitted result."""

import copy
import pickle

import numpy as np
from cases_core import FORCED, fit_logit, fit_model
from harness import KINDS, SIZES, Seconds, register_case, simulate_survey
from r_baselines import format_masked_family, make_r_baseline


def clear_cache(result):
    """Clear statsmodels' cached attributes, so that a repeated timing recomputes them."""
    result._results._cache = {}
    return result


def copy_without_cache(result):
    """Copy an rrmodels result, so that a repeated timing fits its null model again."""
    vars(result.analysis.spec).pop("null_spec", None)
    return copy.copy(result)


CALLS = {
    "predict": lambda result, frame: result.predict(frame),
    "get_prediction": lambda result, frame: result.get_prediction(frame).summary_frame(),
    "margins": lambda result, frame: result.get_margeff().margeff_se,
    "summary": lambda result, frame: str(result.summary()),
}

for name, call in CALLS.items():
    for kind in KINDS:

        @register_case(f"{name}, {kind}", f"Logit's {name}")
        def _(n, call=call, kind=kind):
            frame, rhs = simulate_survey(n, FORCED, kind)
            subject, baseline = fit_model(rhs, frame), fit_logit(rhs, frame)
            return lambda: call(copy_without_cache(subject), frame), lambda: call(
                clear_cache(baseline), frame
            )


RRMODELS_ONLY_CALLS = {
    "profile intervals": lambda result: result.conf_int(method="profile"),
    "gof": lambda result: result.gof(),
    "score test of all slopes": lambda result: result.score_test(),
    "save and load": lambda result: pickle.loads(pickle.dumps(result)),
    "prevalence, 1,000 groups, averaged": lambda result: result.prevalence("group", separate=False),
    "prevalence, 1,000 groups, separate": lambda result: result.prevalence("group", separate=True),
}

for name, call in RRMODELS_ONLY_CALLS.items():

    @register_case(name, "Logit's fit", SIZES[1:] if "groups" in name else SIZES)
    def _(n, call=call):
        frame, rhs = simulate_survey(n, FORCED)
        result = fit_model(rhs, frame.assign(group=np.arange(n) % 1000))
        return lambda: call(result), lambda: fit_logit(rhs, frame).bse


for method in ("parametric", "cases", "clusters"):
    for kind in KINDS[:2]:
        targets = {2_500: 1 / 20} if kind == "numeric" else None

        @register_case(
            f"bootstrap 1,000, {method}, {kind}",
            "1,000 glm fits",
            SIZES[: 2 + (kind != "numeric")],
            targets,
        )
        def _(n, method=method, kind=kind):
            frame, rhs = simulate_survey(n, FORCED, kind)
            result, groups = (
                fit_model(rhs, frame),
                np.arange(n) // 10 if method == "clusters" else None,
            )
            # Many fits in one R process, to amortize its start-up time.
            repeat_count = max(2, 100_000 // n)
            code = (
                f"for (i in 1:{repeat_count}) glm(y ~ {rhs}, {format_masked_family(FORCED)}, data)"
            )
            glm = make_r_baseline(code, frame)
            return (
                lambda: result.bootstrap(1000, method, groups=groups, rng=1),
                glm and (lambda: Seconds(1000 * glm() / repeat_count)),
            )
