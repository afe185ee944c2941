"""The class of a fit's result, which has the methods of the model's components."""

from functools import cache
from typing import Any

from rrmodels import storage
from rrmodels.components.items.results import ItemMethods
from rrmodels.components.outcome.results import OutcomeMethods
from rrmodels.components.random_effects.results import RandomInterceptMethods
from rrmodels.components.registry import REGISTRY
from rrmodels.estimation.estimate import Estimate
from rrmodels.exceptions import InterpretationWarning, warn
from rrmodels.inference.analysis import FittedAnalysis
from rrmodels.inference.snapshot import SummarySnapshot
from rrmodels.results.results import RRResults
from rrmodels.results.scrambled import ScrambledResults


class LatentClassResults(ItemMethods, RRResults):
    """The result of :class:`~rrmodels.LatentClassRR`.

    The parameters are the prevalence's, and then each item's conditional probabilities. Of a binary
    item only the second level is shown. Their intervals are symmetric on the logit scale, or
    profile likelihood intervals within two standard errors of 0 or 1.

    Bootstrap replicates are fitted from the estimate, so the classes keep their meaning.
    """


class MixedResults(RandomInterceptMethods, RRResults):
    """The result of fitting a model with a random intercept.

    Coefficients and odds ratios compare rows with the same intercept. Prevalence, predictions and
    margins are averaged over the intercept, and so describe the population.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series or ndarray
        ``sd_intercept`` follows the coefficients. It has a profile likelihood interval, and
        :meth:`test_variance` in place of a Wald test.
    nobs : int
        The number of answers.
    mle_retvals : dict
        Also ``n_nodes``, the maximum over the groups, and ``quadrature_error``, the largest change
        in a group's log-likelihood from the rule of half the order.
    """


class PredictorResults(OutcomeMethods, RRResults):
    """The result of :class:`~rrmodels.PredictorRR`.

    The outcome's parameters carry its name in brackets. All that :class:`~rrmodels.RRResults`
    offers is still about the trait.
    """


_NAMED_CLASSES = {"items": LatentClassResults, "outcome": PredictorResults, "groups": MixedResults}


@cache
def _compose_class(keywords: tuple[str, ...]) -> type[RRResults]:
    bases = [_NAMED_CLASSES.get(keyword) or REGISTRY[keyword].methods for keyword in keywords]
    bases = [base for base in bases if not issubclass(RRResults, base)]
    if len(bases) == 1 and issubclass(bases[0], RRResults):
        return bases[0]
    namespace = {"__doc__": RRResults.__doc__}
    return type("RRResults", (*bases, RRResults), namespace) if bases else RRResults


def build_results(model: Any, analysis: FittedAnalysis, announce: bool = False) -> Any:
    """Return the result of a fit. With `announce`, emit its status and component warnings."""
    spec = analysis.spec
    if "scrambled" in spec.features:
        return ScrambledResults(model, analysis)
    keywords = tuple(c.keyword for c in spec.components if spec.supports("estimands"))
    results = _compose_class(keywords)(model, analysis)
    if announce:
        for find_warning in filter(None, (REGISTRY[keyword].find_warning for keyword in keywords)):
            if text := find_warning(results):
                warn(text, InterpretationWarning)
        if diagnosis := analysis.diagnose():
            warn(*diagnosis)
    return results


@storage.saved("results")
class _SavedResults:
    """The builder of every saved fit. Its class follows from the model."""

    @staticmethod
    def from_state(model: Any, fit: Estimate, use_t: bool, snapshot: SummarySnapshot | None) -> Any:
        return build_results(model, FittedAnalysis(model.spec, fit, use_t, snapshot))
