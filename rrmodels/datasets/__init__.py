"""Published counts, and seeded simulators of surveys whose records are not public."""

from rrmodels.datasets.published import (
    cervical_cancer,
    feng_chia,
    feng_chia_items,
    taiwan_income,
)
from rrmodels.datasets.simulated import (
    simulate_combination,
    simulate_income,
    simulate_latent_class,
    simulate_survey,
)

__all__ = [
    "cervical_cancer",
    "feng_chia",
    "feng_chia_items",
    "simulate_combination",
    "simulate_income",
    "simulate_latent_class",
    "simulate_survey",
    "taiwan_income",
]
