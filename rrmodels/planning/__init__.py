"""Planning a survey: precision, power, privacy and simulation."""

from rrmodels.planning.comparison import compare_designs
from rrmodels.planning.optimum import most_precise
from rrmodels.planning.precision import power, sample_size, standard_error
from rrmodels.planning.simulation import monte_carlo

__all__ = [
    "compare_designs",
    "monte_carlo",
    "most_precise",
    "power",
    "sample_size",
    "standard_error",
]
