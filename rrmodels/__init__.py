"""Models for surveys that ask sensitive questions indirectly (randomized response)."""

from importlib.metadata import version

from rrmodels import datasets, designs, exceptions, graphics, limits, planning, testing
from rrmodels.components.noncompliance.rules import (
    AlwaysAnswer,
    LieDetector,
    Noncompliance,
    OtherMatrix,
    RandomAnswer,
    UnknownRate,
)
from rrmodels.data.survey import Survey
from rrmodels.designs import Design
from rrmodels.designs.unknown import Unknown
from rrmodels.inference.hypothesis import TestResult
from rrmodels.models.binary import (
    CrosswiseRR,
    ForcedResponseRR,
    TriangularRR,
    UnrelatedQuestionRR,
    WarnerRR,
)
from rrmodels.models.combination import CombinationQuestionnaire
from rrmodels.models.latent import LatentClassRR
from rrmodels.models.loading import load
from rrmodels.models.mixed import MixedRR
from rrmodels.models.model import RRModel
from rrmodels.models.multilevel import TwoStageMRR
from rrmodels.models.predictor import PredictorRR
from rrmodels.models.scrambled import ScrambledRR
from rrmodels.models.screening import screen_items
from rrmodels.results.bootstrap import BootstrapResults
from rrmodels.results.comparison import table
from rrmodels.results.composition import LatentClassResults, MixedResults, PredictorResults
from rrmodels.results.posterior import PosteriorResults
from rrmodels.results.results import RRResults
from rrmodels.results.scrambled import ScrambledResults
from rrmodels.results.screening import Screening

__version__ = version("rrmodels")

__all__ = [
    "AlwaysAnswer",
    "BootstrapResults",
    "CombinationQuestionnaire",
    "CrosswiseRR",
    "Design",
    "ForcedResponseRR",
    "LatentClassRR",
    "LatentClassResults",
    "LieDetector",
    "MixedRR",
    "MixedResults",
    "Noncompliance",
    "OtherMatrix",
    "PosteriorResults",
    "PredictorRR",
    "PredictorResults",
    "RRModel",
    "RRResults",
    "RandomAnswer",
    "ScrambledRR",
    "ScrambledResults",
    "Screening",
    "Survey",
    "TestResult",
    "TriangularRR",
    "TwoStageMRR",
    "Unknown",
    "UnknownRate",
    "UnrelatedQuestionRR",
    "WarnerRR",
    "datasets",
    "designs",
    "exceptions",
    "graphics",
    "limits",
    "load",
    "planning",
    "screen_items",
    "table",
    "testing",
]
