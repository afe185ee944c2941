"""The model for an ordered trait that is masked by the multilevel design."""

from rrmodels import designs, storage
from rrmodels.models.model import RRModel


@storage.saved("two-stage model")
class TwoStageMRR(RRModel):
    r"""Two-stage multilevel design: the lowest level is asked directly, the others by a card.

    With covariates it is the proportional odds model

    .. math:: P(\text{level} \le j \mid x) = F(\text{cut}_{j+1} - x'\beta).

    Parameters
    ----------
    endog, exog : array_like
        The masked answers and, optionally, the covariates. The lowest level's answer is 0.
    cards : sequence of float
        The probabilities of the cards 1, 2, ...
    n_levels : int
        The number of levels, the lowest included.
    n_direct : int
        How many of the lowest levels are asked directly: 0, 1 or 2 for one, two or three stages.
    slopes : {"higher", "lower"}
        Whether a positive slope means a higher or a lower level. The paper's sign is ``"lower"``.
    **options
        The other keywords of :class:`RRModel`.

    See Also
    --------
    rrmodels.designs.multilevel : The design.

    References
    ----------
    "A Two-stage Multilevel Randomized Response Technique With Proportional Odds Models and Missing
    Covariates".

    Examples
    --------
    >>> import rrmodels as rr
    >>> counts = rr.datasets.taiwan_income()
    >>> model = rr.TwoStageMRR.from_counts(counts, cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4)
    >>> model.fit().params.round(3).tolist()
    [0.428, 0.324, 0.155, 0.093]
    """

    make_design = staticmethod(designs.multilevel)
