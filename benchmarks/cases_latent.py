"""The latent class model and the screening of items."""

import numpy as np
from harness import register_case

import rrmodels as rr

try:
    from stepmix.stepmix import StepMix
except ImportError:
    StepMix = None

WARNER = rr.designs.warner(p=0.6082)
SIZES = (2_765, 100_000)


def simulate_items(n, n_items=4):
    frame = rr.datasets.simulate_latent_class(n, n_noise=n_items - 4)
    return frame, [f"k{j + 1}" for j in range(n_items)]


def fit_model(frame, items, rhs="1"):
    return rr.LatentClassRR.from_formula(f"y ~ {rhs}", frame, items=items, design=WARNER).fit()


def make_stepmix_baseline(frame, items):
    """Fit the same two classes from 10 starts. StepMix treats the answer as another item."""
    options = {"measurement": "binary", "n_init": 10, "random_state": 0, "progress_bar": 0}
    return StepMix and (lambda: StepMix(n_components=2, **options).fit(frame[["y", *items]]))


@register_case("latent class fit, 4 items", "StepMix", SIZES, {2_765: 1 / 20, 100_000: 1 / 300})
def _(n):
    frame, items = simulate_items(n)
    return lambda: fit_model(frame, items).bse, make_stepmix_baseline(frame, items)


@register_case("latent class fit, 60 items", "StepMix", (2_765,))
def _(n):
    frame, items = simulate_items(n, 60)
    return lambda: fit_model(frame, items).bse, make_stepmix_baseline(frame, items)


@register_case(
    "latent class screening, 27 items", "our fit of 4 items", SIZES, dict.fromkeys(SIZES, 5)
)
def _(n):
    frame, items = simulate_items(n)
    scale = np.random.default_rng(0).integers(1, 6, (27, n))
    wide = frame.assign(**{f"q{j}": column for j, column in enumerate(scale, start=40)})
    names = list(wide.filter(like="q"))
    return lambda: rr.screen_items(
        wide, "y", names, design=WARNER
    ), lambda: fit_model(frame, items).bse


FEATURES = {
    "covariate": lambda frame, items: fit_model(frame, items, "x").bse,
    "summary": lambda frame, items: fit_model(frame, items).summary(),
    "classify": lambda frame, items: fit_model(frame, items).classify(frame),
    "pairwise residuals": lambda frame, items: fit_model(frame, items).pairwise_residuals(),
    "200 bootstraps": lambda frame, items: fit_model(frame, items).bootstrap(200, rng=0),
}

for name, feature in FEATURES.items():

    @register_case(f"latent class {name}", "our fit of 4 items", SIZES)
    def _(n, feature=feature):
        frame, items = simulate_items(n)
        frame["x"] = np.random.default_rng(0).normal(size=n)
        return lambda: feature(frame, items), lambda: fit_model(frame, items).bse
