"""The model with a random intercept, for repeated items or for clusters."""

from typing import Any, Self

from rrmodels import storage
from rrmodels.models.model import RRModel


@storage.saved("mixed model")
class MixedRR(RRModel):
    r"""A regression with a normal random intercept, for a binary or an ordered trait.

    Parameters
    ----------
    endog : array_like
        The masked answers, with a row per answer.
    exog : array_like, optional
        The covariates, with their own constant. By default only a constant.
    groups : per-row argument
        The person who answered several items, or the cluster of respondents.
    design : Design or dict of Design
        The design, or one for each arm.
    freq_weights : per-row argument, optional
        How many answers within its group each row stands for.
    survey : Survey, optional
        Weights must be constant within a group, and a group must lie within one first-stage
        cluster. Without ``psu``, the groups are the clusters. An ``fpc`` gives weights if there
        are none, and does not shrink the errors.
    **options
        The other keywords of :class:`RRModel`.

    Notes
    -----
    Group :math:`g` contributes

    .. math:: L_g = \int \prod_{i \in g} \sum_t P(\text{answer}_i \mid t) \,
        \pi_t(x_i'\beta + \sigma z) \, \phi(z) \, dz,

    which is evaluated by adaptive Gauss-Hermite quadrature, with a node count chosen per group.
    The parameters are those of :class:`RRModel` and then ``sd_intercept``. Coefficients compare
    rows with the same intercept. Prevalence, predictions and margins average over it.

    In ``fit``, ``cov_type="cluster"`` gives a sandwich over the groups, or over larger clusters in
    ``cov_kwds``. The prior of ``penalty="normal"`` covers the SD too. An SD of 0 gives the status
    ``"boundary"``. For a named design, or probabilities that vary by row, pass ``groups`` to that
    design's class.

    Examples
    --------
    >>> import numpy as np
    >>> import rrmodels as rr
    >>> rng, design = np.random.default_rng(1), rr.designs.warner(p=0.9)
    >>> person = np.arange(500).repeat(4)
    >>> truth = rng.normal(0, 1.5, 500)[person] + rng.logistic(size=2000) > 1
    >>> result = rr.MixedRR(design.simulate(truth, rng), design=design, groups=person).fit()
    >>> result.model.exog_names
    ['Intercept', 'sd_intercept']
    """

    _required_keyword = "groups"

    @classmethod
    def from_counts(cls, counts: Any, **options: Any) -> Self:
        """Raise TypeError: a table of counts holds no groups."""
        raise TypeError(
            "MixedRR needs each answer's group, which a table of answers lacks. Pass a row per "
            "group and answer, with freq_weights=."
        )

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return self.spec.get_component("groups").group_count
