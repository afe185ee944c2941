"""The latent class model: the masked answer and direct items, independent given the trait."""

from typing import Any, NoReturn, cast

from rrmodels import storage
from rrmodels.components.items.component import N_STARTS
from rrmodels.models.model import RRModel
from rrmodels.results.composition import LatentClassResults
from rrmodels.validation import Seed


@storage.saved("latent class model")
class LatentClassRR(RRModel):
    r"""A model in which directly asked items measure the trait beside the masked answer.

    Parameters
    ----------
    endog : array_like
        The masked answers.
    exog : array_like, optional
        The covariates of the prevalence, with their own constant.
    items : list, dict, DataFrame or 2-D array
        Binary or multi-category items: columns, expressions such as ``"I(q43 <= 2)"``, or a value
        per row. A dict gives them names. A missing item is left out of that respondent's
        likelihood, and drops no row. New rows give an item of values by its name, so recode with
        an expression if you want to classify them.
    design : Design or dict of Design
        The design, or one for each arm. There is a class for each of its truths.
    **options
        The other keywords of :class:`RRModel`.

    See Also
    --------
    screen_items : Test which items are related to the trait.

    Notes
    -----
    The items and the answer are independent given the truth, so respondent :math:`i` contributes

    .. math:: L_i = \sum_t \pi_t(x_i) \, P(\text{answer}_i \mid t) \prod_j P(z_{ij} \mid t).

    Items that are dependent for another reason dominate the masked answer, and the classes are
    then not the trait. The result's ``link_test()`` checks this.

    Examples
    --------
    >>> import rrmodels as rr
    >>> data = rr.datasets.simulate_latent_class()
    >>> result = rr.LatentClassRR.from_formula(
    ...     "y ~ 1", data, items=["k1", "k2", "k3", "k4"], design=rr.designs.warner(p=0.6082)
    ... ).fit()
    >>> result.link_test().df
    2
    """

    _required_keyword = "items"

    @classmethod
    def from_counts(cls, counts: Any, **options: Any) -> NoReturn:
        """Raise TypeError: a table of counts holds no items."""
        raise TypeError(
            f"{cls.__name__} needs each answer with its items. Give from_formula a row for each "
            "combination, and their counts as freq_weights=."
        )

    def fit(
        self,
        start_params: Any = None,
        method: str | None = None,
        *args: Any,
        n_starts: int = N_STARTS,
        rng: Seed = 0,
        **options: Any,
    ) -> LatentClassResults:
        """Fit the model by maximum likelihood, from several starts.

        Parameters
        ----------
        start_params : array_like, optional
            A start to try beside the others, or with `maxiter` in their place.
        method : str, optional
            How each start is improved. By default EM, or Newton's method where EM is unavailable.
        *args, **options
            As in :meth:`RRModel.fit`.
        n_starts : int
            The first start has the items unrelated to the trait, and the others are random.
        rng : int or numpy.random.Generator
            The source of the random starts. By default it is fixed, and so is the fit.

        Returns
        -------
        LatentClassResults
            Its ``mle_retvals["n_best"]`` counts the starts that reached the best maximum.
        """
        if method is None:
            method = "em" if self._build_fit_spec().supports("em") else "newton"
        results = super().fit(start_params, method, *args, n_starts=n_starts, rng=rng, **options)
        return cast(LatentClassResults, results)
