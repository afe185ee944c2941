"""Fits that keep the rows with missing covariates."""

import re
from collections.abc import Mapping
from typing import Any

from rrmodels import limits
from rrmodels.data.scope import Scope
from rrmodels.estimation.missing.methods import IncompleteData
from rrmodels.estimation.missing.weighting import (
    build_selection_plan,
    build_weighting_plan,
    fit_ipw,
)
from rrmodels.exceptions import NotAvailableError
from rrmodels.models.base import BaseModel
from rrmodels.validation import (
    Seed,
    check_choice,
    check_keywords,
    describe_value,
    make_generator,
    read_integer,
)

_FIT_KEYWORDS = ("cov_type", "cov_kwds", "penalty", "use_t")


class IncompleteCovariates(BaseModel):
    """Weighting and imputation, for every design."""

    def _read_incomplete(self, operation: str, surrogates: Any) -> IncompleteData:
        spec = self._build_fit_spec()
        spec.check_supports(operation)
        if self._frame is None:
            raise NotAvailableError(
                f"fit_{operation}() needs the incomplete rows, which are not kept with a saved or "
                "imputed model. Build the model from the data again."
            )
        return IncompleteData(spec, self._frame, self._builders, surrogates)

    def _fit_complete(self, *values: Any) -> Any:
        """Call `fit` with the `values` of `_FIT_KEYWORDS` that are not None."""
        options = dict(zip(_FIT_KEYWORDS, values, strict=True))
        results = self.fit(**{name: value for name, value in options.items() if value is not None})
        results.analysis.estimate.notes.append("No covariate is missing, so this is the plain fit.")
        return results

    def fit_ipw(
        self,
        surrogates: Any = None,
        *,
        selection: str | None = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        penalty: str | None = None,
        use_t: bool | None = None,
        **unknown: Any,
    ) -> Any:
        r"""Fit the complete cases, each weighted by the inverse of its selection probability.

        Covariates may be missing at random, given the answer, the always-observed covariates and
        the surrogates. With nothing missing, the result is that of :meth:`fit`.

        Parameters
        ----------
        surrogates : per-row argument, or list of them, optional
            Always-observed variables outside the model that predict the missing values, or their
            missingness. A cell without a complete case drops the last surrogates first.
        selection : str, optional
            ``"cells"``, or the formula of a logistic model of being complete, such as
            ``"~ C(answer) * age"``, to which the surrogates are added. By default cells if all
            variables are discrete and the cells are well filled, and otherwise a logistic model
            on the answer, the variables and, as far as the data allow, their products and squares.
        cov_type : {"HC0", "HC1", "cluster"}, optional
            By default HC0, or linearization for a model with a survey.
        cov_kwds, penalty, use_t : optional
            As in :meth:`fit`.
        **unknown
            Raises an error that lists the valid keywords.

        Returns
        -------
        RRResults
            Its averages refer to the full sample. It has no log-likelihood.

        Raises
        ------
        ValueError
            If a part of the sample has no complete case, as when a question is skipped above some
            age. :meth:`fit_mi` can fit such data.

        Notes
        -----
        The sandwich allows for the weights being estimated. With the score :math:`s_i`, the weight
        :math:`w_i` (0 if incomplete) and the mean score :math:`m_c` of the complete cases in the
        cell, respondent :math:`i` contributes :math:`w_i s_i + (1 - w_i) m_c`.
        """
        check_keywords("fit_ipw", unknown, ("surrogates", "selection", *_FIT_KEYWORDS))
        is_valid = isinstance(selection, str) and re.search("~|^cells$", selection)
        if selection is not None and not is_valid:
            raise ValueError(
                f"selection={describe_value(selection)} is not valid. Pass 'cells', or a formula "
                "such as '~ C(answer) + age'."
            )
        data, terms = self._read_incomplete("ipw", surrogates), None
        if selection is not None and selection != "cells":
            terms = data.read_selection(selection, Scope.from_caller())
        if (sample := data.full_sample).complete.all():
            return self._fit_complete(cov_type, cov_kwds, penalty, use_t)
        settings = data.read_settings(cov_type, cov_kwds, penalty)
        if terms:
            plan = build_selection_plan(sample, *terms)
        else:
            plan = build_weighting_plan(sample, selection == "cells")
        return self._make_results(fit_ipw(data.spec, sample, plan, settings), use_t)

    def fit_mi(
        self,
        surrogates: Any = None,
        *,
        n_imputations: int = 20,
        pool: str = "estimates",
        variance: str = "sandwich",
        donors: str | None = None,
        rng: Seed = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        penalty: str | None = None,
        use_t: bool | None = None,
        **unknown: Any,
    ) -> Any:
        """Fit by multiple imputation, with missing covariates drawn from similar complete cases.

        A respondent keeps every observed value, and gets all missing ones from one donor who gave
        the same answer. With nothing missing, the result is that of :meth:`fit`.

        Parameters
        ----------
        surrogates : per-row argument, or list of them, optional
            As in :meth:`fit_ipw`.
        n_imputations : int
        pool : {"estimates", "scores"}
            Average the fits to the imputed data sets, or fit once to their mean score.
        variance : {"sandwich", "rubin"}
            The variance of weighting plus that between imputations over their number, or Rubin's
            rule, which is too narrow here and serves to reproduce published tables.
        donors : {"cells", "kernel"}, optional
            Draw among the complete cases that agree exactly, or among the nearest, with kernel
            weights. By default cells if all variables are discrete and the cells are well filled.
        rng : int or numpy.random.Generator, optional
            The source of randomness.
        cov_type, cov_kwds, penalty, use_t : optional
            As in :meth:`fit_ipw`.
        **unknown
            Raises an error that lists the valid keywords.

        Returns
        -------
        RRResults
            Its averages refer to the full sample. It has no log-likelihood.
        """
        keywords = ("surrogates", "n_imputations", "pool", "variance", "donors", "rng")
        check_keywords("fit_mi", unknown, (*keywords, *_FIT_KEYWORDS))
        count = read_integer("n_imputations", n_imputations, 2)
        limits.check_limit(count, limits.MAX_IMPUTATIONS, "imputations")
        size = count * len(self.spec.space.bounded) ** 2
        label = "imputations times squared parameters"
        limits.check_limit(size, limits.MAX_IMPUTED_ENTRIES, label, "Ask for fewer imputations.")
        check_choice("pool", pool, ("estimates", "scores"))
        check_choice("variance", variance, ("sandwich", "rubin"))
        check_choice("donors", donors, (None, "cells", "kernel"))
        data, generator = self._read_incomplete("mi", surrogates), make_generator(rng)
        if data.full_sample.complete.all():
            return self._fit_complete(cov_type, cov_kwds, penalty, use_t)
        settings = data.read_settings(cov_type, cov_kwds, penalty)
        spec, estimate = data.impute(settings, count, donors, (pool, variance), generator)
        model = self if spec is self.spec else self.replace_spec(spec)
        return model._make_results(estimate, use_t)
