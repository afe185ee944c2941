"""Oversized input raises LimitError before any large array is built."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import rrmodels as rr

pytestmark = pytest.mark.filterwarnings("ignore::rrmodels.exceptions.RRWarning")
DESIGN = rr.designs.warner(p=0.9)
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.random((600, 30)) < 0.5).add_prefix("b")
FRAME = FRAME.assign(x=RNG.normal(size=600), y=FRAME.b0 ^ (RNG.random(600) < 0.2), n=10**6)
FRAME = FRAME.assign(incomplete=FRAME.x.mask(FRAME.b1 & FRAME.b2), group=np.arange(600) // 6)
BITS = [f"b{j}" for j in range(30)]


def build_model(right, model_class=rr.RRModel, **options):
    return model_class.from_formula(f"y ~ {right}", FRAME, design=DESIGN, **options)


def bootstrap_counts(model_class, **options):
    return build_model("1", model_class, freq_weights="n", **options).fit().bootstrap(2, rng=1)


CALLS = {
    **{
        right[:24]: lambda right=right: build_model(right)
        for right in [
            "bs(x, df=100000)",
            "bs(x, 100000)",
            "bs(x, df=5, degree=10**6)",
            "bs(x, knots=np.linspace(-1, 1, 10**5))",
            "cr(x, df=100000)",
            "cc(x, df=100000)",
            "te(cr(x, df=200), cr(x, df=200), cr(x, df=200))",
            ":".join(BITS),
            "*".join(BITS),
            f"({'+'.join(BITS)})**8",
            "C(group):bs(x, df=50)",
        ]
    },
    "transform of counts": lambda: build_model("center(x)", freq_weights="n"),
    "latent bootstrap": lambda: bootstrap_counts(rr.LatentClassRR, items=["b0", "b1", "b2"]),
    "predictor bootstrap": lambda: bootstrap_counts(rr.PredictorRR, outcome="x ~ trait"),
    "imputations": lambda: build_model("incomplete").fit_mi(n_imputations=10**7),
    "replicates": lambda: build_model("x").fit().bootstrap(10**9),
    "draws": lambda: build_model("1").fit_bayes(10**8),
}


@pytest.mark.parametrize("name", CALLS)
def test_oversized_input_raises_before_allocation(name):
    tracemalloc.start()
    try:
        with pytest.raises(rr.exceptions.LimitError):
            CALLS[name]()
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
