"""Designs, simulators and plans raise LimitError before they allocate a large array."""

import tracemalloc

import numpy as np
import pytest

import rrmodels as rr
from rrmodels import datasets, designs, planning
from rrmodels.exceptions import LimitError

WARNER, KUK = designs.warner(p=0.7), designs.kuk(p_trait=0.6, p_other=0.4, draws=999)
HUGE = 10**9
GRID = np.linspace(0.1, 0.9, 20_000)
CALLS = {
    "categories": lambda: designs.direct(categories=HUGE),
    "categories above int64": lambda: designs.local_privacy(epsilon=1, categories=10**30),
    "n_levels": lambda: designs.multilevel(cards=[0.5, 0.5], n_levels=HUGE),
    "cards": lambda: designs.christofides(cards=np.broadcast_to(1 / HUGE, HUGE)),
    "p_forced": lambda: designs.forced_category(p_truth=1, p_forced=np.broadcast_to(0, HUGE)),
    "draws": lambda: designs.kuk(p_trait=0.6, p_other=0.4, draws=HUGE),
    "matrix": lambda: rr.Design(np.broadcast_to(0.5, (HUGE, 2))),
    "product": lambda: designs.product(*[designs.direct(categories=30)] * 2),
    "scrambler": lambda: designs.additive(shift=range(HUGE)),
    "simulate": lambda: WARNER.simulate(np.broadcast_to(0, HUGE)),
    "scrambled simulate": lambda: designs.unscrambled().simulate(range(HUGE)),
    "survey": lambda: datasets.simulate_survey(HUGE),
    "income": lambda: datasets.simulate_income(HUGE),
    "latent rows": lambda: datasets.simulate_latent_class(10**6, n_noise=1000),
    "latent items": lambda: datasets.simulate_latent_class(1, n_noise=HUGE),
    "combination": lambda: datasets.simulate_combination(10, HUGE),
    "check_design": lambda: rr.testing.check_design(WARNER, n=HUGE),
    "sizes": lambda: planning.standard_error(WARNER, prevalence=0.1, n=range(1, HUGE)),
    "grid": lambda: planning.standard_error(WARNER, prevalence=GRID[:, None], n=GRID * 1000),
    "baselines": lambda: planning.power(WARNER, prevalence=GRID[:, None], baseline=GRID, n=9),
    "prevalences": lambda: planning.sample_size(KUK, prevalence=np.tile(GRID, 9), margin=0.1),
    "replicates": lambda: planning.monte_carlo(print, print, {"a": 0}, 10**7),
}


def measure_peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", CALLS)
def test_limit_is_checked_before_allocation(name):
    def expect_limit_error():
        with pytest.raises(LimitError):
            CALLS[name]()

    assert measure_peak_bytes(expect_limit_error) < 50e6


def test_simulate_memory_does_not_grow_with_the_answers():
    truth = np.arange(100_000) % 2
    assert measure_peak_bytes(lambda: KUK.simulate(truth, 1)) < 100 * len(truth)


def test_errors_show_the_shape_of_a_frame():
    data = datasets.simulate_survey(50)
    for call in (
        lambda: designs.product(data, WARNER),
        lambda: rr.Design(data),
        lambda: planning.standard_error(data, prevalence=0.1, n=9),
        lambda: rr.WarnerRR(data["answer"], p=0.7, coding=data),
        lambda: rr.WarnerRR(data["answer"], p=0.7, noncompliance=data),
    ):
        with pytest.raises((TypeError, ValueError), match=r"<DataFrame of shape \(50, 5\)>"):
            call()
