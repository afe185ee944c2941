"""The model for a number that respondents scrambled."""

from collections.abc import Mapping
from typing import Any, NoReturn, Self

import pandas as pd

from rrmodels import storage
from rrmodels.compatibility import check_compatibility
from rrmodels.components.registry import REGISTRY
from rrmodels.data.answers import match_labels
from rrmodels.data.arms import Arms, read_arms
from rrmodels.data.columns import Column, read_column
from rrmodels.data.formula import Formula
from rrmodels.data.rows import RowReader
from rrmodels.data.scope import Scope
from rrmodels.data.source import DataSource
from rrmodels.designs import ScrambledDesign
from rrmodels.estimation.component import ModelInput
from rrmodels.estimation.estimator import estimate_parameters, read_settings
from rrmodels.estimation.least_squares import ScrambledSpec
from rrmodels.exceptions import NotAvailableError
from rrmodels.models.base import unpack_counts
from rrmodels.models.incomplete import IncompleteCovariates
from rrmodels.models.overrides import DERIVATIVE_METHODS, LIKELIHOOD_METHODS
from rrmodels.results.scrambled import ScrambledResults
from rrmodels.validation import Array, check_choice, check_keywords, describe_value


def _read_answer(source: DataSource, rows: RowReader, coding: Any) -> Column:
    """Read the one column of answers, as numbers."""
    if len(source.answers) != 1:
        raise ValueError(f"ScrambledRR takes one answer per row, got {len(source.answers)}.")
    if source.scope is not None:
        code = source.answers[0]
        if not Formula.read(((code,),), rows, source.scope)[0].factors[code].is_untransformed:
            raise ValueError(
                f"The answer must be a column as it was reported, got {code}. The design describes "
                "the reported number, so a function of it would give biased estimates."
            )
    (column,), _ = source.read_answers(rows)
    if coding is not None:
        column = _recode(column, coding)
    try:
        return Column(column.name, column.to_numbers(), column.missing)
    except ValueError as error:
        advice = " Say what each text means, with None for missing: coding={'refused': None}."
        raise ValueError(f"{error}{advice * column.is_labelled}") from error


def _recode(column: Column, coding: Any) -> Column:
    if not isinstance(coding, Mapping):
        actual = describe_value(coding)
        raise TypeError(f"coding must be a dict such as {{-9: None, 'none': 0}}, got {actual}.")
    (codes, labels), targets = column.factorize(), list(coding.values())
    pairs = zip(labels, match_labels(labels, list(coding)), strict=True)
    values = [label if index is None else targets[index] for label, index in pairs]
    return read_column(column.name, pd.Series([*values, None], dtype=object)).take(codes)


@storage.saved("scrambled model")
class ScrambledRR(IncompleteCovariates):
    r"""A model of a number that respondents scrambled through a known design.

    Without covariates the parameter is the mean of the true values. With them the model is a
    linear regression of the true values.

    Parameters
    ----------
    endog : array_like
        The scrambled answers, as they were reported.
    exog : array_like, optional
        The covariates, with their own constant.
    design : ScrambledDesign or dict of ScrambledDesign
        The design, or one for each arm. A subclass takes its design's settings in its place.
    arm : per-row argument, optional
        Each row's key in `design`.
    coding : dict, optional
        The number that a stored value stands for, or None for missing. Other values stay.
    freq_weights : per-row argument, optional
        How many respondents each row stands for.
    survey : Survey, optional
        Sampling weights, strata, clusters and population sizes.
    subset : per-row argument or index labels, optional
        The rows to use.
    missing : {"drop", "raise"}
        Whether to drop incomplete rows with a warning, or to raise ValueError.

    Notes
    -----
    Each answer gives a score :math:`r_i` that is unbiased for the true value, and the estimates
    are the (weighted) least squares of these scores. Nothing is assumed about the distribution of
    the true values, so there is no likelihood, and every covariance is a sandwich. A finite
    population correction :math:`1 - f_i` removes a fraction of the scrambling noise with the
    sampling variance, so the meat of the sandwich is increased by

    .. math:: \sum_i f_i \, w_i^2 \, \hat v_i \, x_i x_i',

    where :math:`\hat v_i` is the design's unbiased estimate of the variance of :math:`r_i`.

    For settings that vary by row, subclass and write the static method ``make_design``, as for
    :class:`RRModel`.

    Examples
    --------
    >>> import rrmodels as rr
    >>> design = rr.designs.eriksson(p_truth=0.5, forced=[0, 1, 3, 5, 8])
    >>> counts = {0: 60, 1: 45, 2: 20, 3: 30, 5: 25, 8: 20}
    >>> rr.ScrambledRR.from_counts(counts, design=design).fit().mean().round(3)
          estimate  std_err  ci_lower  ci_upper
    mean       1.2    0.353     0.508     1.892
    """

    _spec_class = ScrambledSpec

    @classmethod
    def from_counts(cls, counts: Any, **options: Any) -> Self:
        """Build the model, without covariates, from a table of answers.

        Parameters
        ----------
        counts : dict, Series or DataFrame
            How many respondents reported each number. For several arms, a dict of such dicts, or
            a DataFrame with a row per arm.
        **options
            The design and the model's other keywords.

        Returns
        -------
        The model.
        """
        cls._read_design_settings(options, has_rows=False)
        if not hasattr(counts, "items"):
            actual = describe_value(counts)
            raise ValueError(f"counts must count each number, as in {{0: 60, 1: 45}}: {actual}.")
        answer, count, arm = unpack_counts(counts)
        return cls(answer, freq_weights=count, arm=arm, **options)

    @classmethod
    def _read_design_settings(
        cls, options: dict[str, Any], has_rows: bool = True
    ) -> dict[str, Any]:
        keywords = options.keys() & REGISTRY.keys() - cls._get_design_parameters().keys()
        check_compatibility({"scrambled", *keywords})
        return super()._read_design_settings(options, has_rows)

    def _read_answers(
        self, model_input: ModelInput, counts: Array
    ) -> tuple[Arms, Column, Column, Scope]:
        rows, options, settings = model_input.rows, model_input.options, model_input.settings
        if model_input.unknown_names:
            check_compatibility({"scrambled", "noncompliance"})
        arms, arm = read_arms(rows, self.make_design, settings, options["arm"], ScrambledDesign)
        arm = rows.require_column(arm)
        answer = _read_answer(model_input.source, rows, options["coding"])
        return arms, arm, rows.require_column(answer), Scope()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if names := [name for name in LIKELIHOOD_METHODS + DERIVATIVE_METHODS if name in vars(cls)]:
            raise TypeError(
                f"{cls.__name__} overrides {names[0]}, but ScrambledRR is fitted by least squares. "
                "For a likelihood of scrambled answers, subclass statsmodels' "
                "GenericLikelihoodModel."
            )

    def loglike(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise NotAvailableError: the model has no likelihood."""
        raise NotAvailableError(
            "ScrambledRR assumes no distribution of the true values, so it has no likelihood and "
            "no derivatives of one. Use wald_test() to compare models."
        )

    loglikeobs = nloglike = score = score_obs = hessian = hessian_factor = information = loglike

    def fit(
        self,
        start_params: Any = None,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        **unknown: Any,
    ) -> ScrambledResults:
        """Fit the model by least squares on the unbiased scores.

        Parameters
        ----------
        start_params : array_like, optional
            Has no effect on the closed-form solution. statsmodels' ``MICE`` passes it.
        cov_type : {"HC0", "HC1", "cluster"}, optional
            By default HC1, or linearization for a model with a survey.
        cov_kwds : dict, optional
            For clusters, ``groups`` (a per-row argument) and ``use_correction``.
        use_t : bool, optional
            Whether to use t and F distributions. Survey fits do by default.
        **unknown
            Raises an error that lists the valid keywords.

        Returns
        -------
        ScrambledResults
        """
        check_keywords("fit", unknown, ("start_params", "cov_type", "cov_kwds", "use_t"))
        spec = self.spec
        if start_params is not None:
            spec.parameters.to_internal(start_params, "start_params")
        if spec.respondents.survey is None:
            # The noise differs between respondents, so no model-based covariance holds.
            cov_type = "HC1" if cov_type is None else cov_type
            if cov_type not in ("hc0", "hc1"):
                check_choice("cov_type", cov_type, ("HC0", "HC1", "cluster"))
        settings = read_settings(spec, spec.respondents, cov_type, cov_kwds, None)
        return self._make_results(estimate_parameters(spec, settings), use_t)
