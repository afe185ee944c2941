"""Seeded small surveys across designs, structures and methods, and what must hold for each.

Run many with: python tests/random_surveys.py 2000
"""

import sys
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from scipy import optimize

import rrmodels as rr
from rrmodels import designs
from rrmodels.exceptions import IdentificationError, RRWarning

DESIGNS = [
    lambda u: designs.direct(),
    lambda u: designs.warner(p=0.6 + 0.3 * u),
    lambda u: designs.crosswise(p=0.1 + 0.25 * u),
    lambda u: designs.triangular(p=0.1 + 0.6 * u),
    lambda u: designs.forced_response(p_truth=0.75, p_yes=u / 4, p_no=(1 - u) / 4),
    lambda u: designs.unrelated_question(p=0.5 + 0.4 * u, p_innocuous=u),
    lambda u: designs.kuk(p_trait=0.7, p_other=0.4 * u, draws=3),
    lambda u: designs.christofides(cards=[0.5, 0.3 * u, 0.3 - 0.3 * u, 0.2]),
    lambda u: designs.forced_category(p_truth=0.7, p_forced=[0.1] * 3, ordered=u < 0.5),
    lambda u: designs.local_privacy(epsilon=1 + 2 * u, categories=4, ordered=u < 0.5),
    lambda u: designs.multilevel(cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4, n_direct=int(3 * u)),
    lambda u: designs.combination(p=(0.3, 0.3, 0.4)),
]
FORMULA_TERMS = [
    None,
    None,
    "1",
    "female",
    "region",
    "score",
    "income",
    "year + female",
    "age + I(age**2)",
    "region + score + income",
]


def simulate_survey(seed):
    rng = np.random.default_rng(seed)
    design, n = DESIGNS[seed % len(DESIGNS)](rng.random()), int(rng.choice([40, 100, 300, 1000]))
    frame = pd.DataFrame(
        {
            "female": rng.integers(2, size=n),
            "region": rng.choice(list("abc"), n, p=[0.5, 0.35, 0.15]),
            "score": rng.normal(size=n),
            "income": rng.lognormal(10.5, 0.6, n).round(-2),
            "year": rng.integers(2010, 2020, n),
            "age": rng.integers(18, 80, n),
        }
    )
    cuts = np.sort(rng.normal(1, 1.3, len(design.truths) - 1))
    level = np.searchsorted(cuts, rng.normal() * frame["score"] + rng.logistic(size=n))
    frame["y"] = design.simulate(pd.Series([design.truths[t] for t in level]), rng)
    has_link = design.ordered or len(design.truths) == 2
    link = rng.choice(["logit", "probit", "cloglog", "cauchit"]) if has_link else "logit"
    right, method = (
        FORMULA_TERMS[rng.integers(len(FORMULA_TERMS))],
        rng.choice(["newton", "em", "bfgs"]),
    )
    if right is None:
        return rr.RRModel(frame["y"], design=design), method, frame
    return rr.RRModel.from_formula(f"y ~ {right}", frame, design=design, link=link), method, frame


def check_maximum(model, result):
    """Check that scipy finds no higher public log-likelihood from near the estimate."""
    params = result.params.to_numpy()
    if model.exog is None:
        answers = pd.Series(model.endog).value_counts()
        matrix = model.design.matrix[[model.design.answers.index(a) for a in answers.index]]
        shares = np.array([1 - params[0], params[0]]) if len(params) == 1 else params
        # The likelihood is concave, so no truth may have a gradient above the multiplier.
        assert (answers.to_numpy() / (matrix @ shares) @ matrix).max() <= result.nobs * (1 + 1e-6)
        return
    values, vectors = np.linalg.eigh(result.cov_params() / np.outer(result.bse, result.bse))
    root = result.bse.to_numpy()[:, None] * vectors * np.sqrt(np.abs(values))
    start = np.full(len(params), 1e-3)
    found = optimize.minimize(
        lambda z: -max(model.loglike(params + root @ z), -1e9),
        start,
        method="SLSQP",
        bounds=[(-0.05, 0.05)] * len(start),
    )
    assert -found.fun <= result.llf + 1e-6


def check(seed):
    """Fit one survey and return its status. Anything unexplained raises."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", RRWarning)
        try:
            model, method, frame = simulate_survey(seed)
        except IdentificationError:
            return "refused"
        result = model.fit(method=method)
        assert bool(caught) == (result.status != "converged")
        ends, prevalence = result.conf_int().to_numpy(), result.prevalence()
        assert result.status in str(result.summary())
        first = result.get_prediction(frame.head(2)).summary_frame()
        assert first[["estimate", "ci_lower", "ci_upper"]].notna().all(axis=None)
    assert np.isfinite(result.params).all()
    assert np.isfinite(result.llf)
    assert not np.isnan(ends).any()
    assert (ends[:, 0] < ends[:, 1]).all()
    shares = prevalence[["ci_lower", "estimate", "ci_upper"]].to_numpy()
    assert (np.diff(np.pad(shares, ((0, 0), (1, 1)), constant_values=(0, 1))) >= -1e-9).all()
    if result.status in ("converged", "local"):
        assert np.isfinite(result.bse).all()
        assert prevalence.notna().all(axis=None) or "coincide" in str(caught[0].message)
    if result.status in ("converged", "local") or model.exog is None:
        check_maximum(model, result)
    return result.status


if __name__ == "__main__":
    status_counts = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            status_counts[check(seed)] += 1
        except Exception as error:
            status_counts["FAILED"] += 1
            line = error.__traceback__
            while line.tb_next:
                line = line.tb_next
            print(seed, repr(error)[:200], line.tb_frame.f_code.co_name, line.tb_lineno)
    print(dict(status_counts))
