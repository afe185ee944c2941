"""The masked trait as a predictor of a directly observed outcome."""

from rrmodels import storage
from rrmodels.models.model import RRModel


@storage.saved("predictor model")
class PredictorRR(RRModel):
    r"""The masked trait as a predictor of an outcome, by joint maximum likelihood.

    Build it with :meth:`from_formula`, whose formula models the trait as in :class:`RRModel`.

    Parameters
    ----------
    outcome : str
        The outcome's formula, in which ``trait`` is the true status, such as
        ``"income ~ trait * female + age"``. If it does not mention ``trait``, that term is added.
    family : {"linear", "logistic"}, optional
        By default logistic if the outcome takes two values, and linear if it takes five or more.
    **options
        The keywords of :class:`RRModel`.

    Notes
    -----
    Respondent :math:`i`, whose outcome is :math:`o_i`, contributes

    .. math:: L_i = \sum_t P(\text{answer}_i \mid t) \, \pi_t(x_i) \, f(o_i \mid t, z_i).
    """

    _required_keyword = "outcome"
