"""Models for the common binary designs. Each supplies its design and nothing else."""

from rrmodels import designs, storage
from rrmodels.models.model import RRModel


@storage.saved("warner model")
class WarnerRR(RRModel):
    """Warner's design: answer either "I have the trait" or its opposite.

    Parameters
    ----------
    endog, exog : array_like
        The masked answers and, optionally, the covariates.
    p : float or per-row argument
        The probability of drawing "I have the trait".
    **options
        The other keywords of :class:`RRModel`.
    """

    make_design = staticmethod(designs.warner)


@storage.saved("forced response model")
class ForcedResponseRR(RRModel):
    """Forced response: a device says whether to tell the truth, say yes, or say no.

    Parameters
    ----------
    endog, exog : array_like
        The masked answers and, optionally, the covariates.
    p_truth, p_yes, p_no : float or per-row argument
        The unconditional probabilitys of the three instructions. They sum to 1.
    **options
        The other keywords of :class:`RRModel`.
    """

    make_design = staticmethod(designs.forced_response)


@storage.saved("unrelated question model")
class UnrelatedQuestionRR(RRModel):
    """Unrelated question design: answer the sensitive question or a innocuous one.

    Parameters
    ----------
    endog, exog : array_like
        The masked answers and, optionally, the covariates.
    p : float or per-row argument
        The probability of drawing the sensitive question.
    p_innocuous : float or per-row argument
        The known probability of yes to the innocuous question.
    **options
        The other keywords of :class:`RRModel`.
    """

    make_design = staticmethod(designs.unrelated_question)


@storage.saved("crosswise model")
class CrosswiseRR(RRModel):
    """Crosswise design: answer 1 if both or neither of two statements hold.

    Parameters
    ----------
    endog, exog : array_like
        The masked answers and, optionally, the covariates.
    p : float or per-row argument
        The probability that the innocuous statement holds.
    **options
        The other keywords of :class:`RRModel`.
    """

    make_design = staticmethod(designs.crosswise)


@storage.saved("triangular model")
class TriangularRR(RRModel):
    """Triangular design: answer 1 if either of two statements holds.

    Parameters
    ----------
    endog, exog : array_like
        The masked answers and, optionally, the covariates.
    p : float or per-row argument
        The probability that the innocuous statement holds.
    **options
        The other keywords of :class:`RRModel`.
    """

    make_design = staticmethod(designs.triangular)
