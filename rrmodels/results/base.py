"""The base class of results: parameters, covariance, summaries and serialization."""

import copy
import os
from collections.abc import Sequence
from functools import cached_property
from typing import IO, Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodResultsWrapper

from rrmodels import storage
from rrmodels.data.scope import Scope
from rrmodels.exceptions import NotAvailableError
from rrmodels.inference.analysis import FittedAnalysis
from rrmodels.inference.prediction import predict
from rrmodels.inference.section import require_operation
from rrmodels.inference.snapshot import SummarySnapshot
from rrmodels.reporting.arguments import read_xname, rename_outcome
from rrmodels.reporting.summary import Summary
from rrmodels.reporting.summary2 import FrameSummary
from rrmodels.reporting.tables import Table
from rrmodels.results.bootstrap import BootstrapResults, run_bootstrap
from rrmodels.results.estimands import Estimands
from rrmodels.results.summary import (
    SummaryParts,
    build_metadata,
    build_parameter_frame,
    build_sample_notes,
    build_summary,
    format_parameters,
)
from rrmodels.results.wald import WaldTests, check_hypothesis_count
from rrmodels.validation import Array, Seed, make_generator, read_integer, read_number

# pandas takes longer to look this up by name than to build a short index.
_TEXT_DTYPE = pd.StringDtype(na_value=np.nan)


class BaseResults(Estimands, WaldTests, LikelihoodResultsWrapper):
    """The parameters of a fit, with their uncertainty.

    A result labels its output itself. It also subclasses statsmodels' results wrapper, which the
    table tools require.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series or ndarray
        Arrays if the model was built from plain arrays. A parameter that diverged or lies on a
        bound has NaN in the last three, and :meth:`conf_int` gives its interval.
    status : {"converged", "boundary", "local", "diverged", "maxiter"}
    nobs : int
        The number of respondents.
    cov_type : str
    mle_retvals : dict
        The solver's convergence information.
    analysis : FittedAnalysis
        The specification and the estimate, for code that extends rrmodels.
    """

    __getattribute__ = object.__getattribute__
    storage_tag = "results"
    scale = 1.0
    analysis: FittedAnalysis

    def __init__(self, model: Any, analysis: FittedAnalysis) -> None:
        self.model, self.analysis, estimate = model, analysis, analysis.estimate
        self.status, self.cov_type = estimate.status, estimate.cov_type
        self.mle_retvals, self.converged = estimate.retvals, estimate.retvals["converged"]
        self._is_labelled = analysis.spec.is_labelled
        self.nobs, self.df_model = round(analysis.respondents.nobs), model.df_model
        self.df_resid, self.df_resid_inference = analysis.df_resid, analysis.df

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use the t and F distributions."""
        return self.analysis.use_t

    @use_t.setter
    def use_t(self, value: bool) -> None:
        self.analysis.use_t = value

    @property
    def _results(self) -> BaseResults:
        return self

    def _label(self, values: Array, columns: Any = None) -> Any:
        if not self._is_labelled:
            return values.copy()
        if values.ndim == 1:
            return pd.Series(values, self._index, copy=True)
        return pd.DataFrame(values, self._index, columns, copy=True)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.analysis.parameters.names, _TEXT_DTYPE)

    @property
    def normalized_cov_params(self) -> Array:
        """The covariance of the parameters, as an array."""
        return self.analysis.cov

    @property
    def params(self) -> Any:
        """The estimates."""
        return self._label(self.analysis.values)

    @property
    def bse(self) -> Any:
        """The standard errors."""
        return self._label(self.analysis.std_err)

    @property
    def tvalues(self) -> Any:
        """The estimates over their standard errors."""
        return self._label(self.analysis.statistics)

    @property
    def pvalues(self) -> Any:
        """The two-sided p-values of the Wald tests that each parameter is 0."""
        return self._label(self.analysis.compute_pvalues(self.analysis.statistics))

    @property
    def llf(self) -> float:
        """The log-likelihood, without any penalty."""
        return self.analysis.llf

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: float | None = None,
        cov_p: Any = None,
        other: Any = None,
    ) -> Any:
        """Return the covariance of the parameters.

        Parameters
        ----------
        r_matrix, column : array_like, optional
            Linear combinations or indices of the parameters.
        scale : float, optional
            A multiplier of the fit's covariance.
        cov_p : array_like, optional
            A covariance to use instead of the fit's.
        other : array_like, optional
            Linear combinations whose covariance with those of `r_matrix` is returned.

        Returns
        -------
        DataFrame or ndarray
            Parameters on a bound are held fixed. Those that diverged have NaN.
        """
        check_hypothesis_count(np.size(column), "indices in column")
        for matrix in (r_matrix, other):
            if matrix is not None:
                self._read_constraint(np.atleast_2d(matrix))
        if cov_p is None:
            multiplier = 1 if scale is None else read_number("scale", scale)
            cov_p = self.normalized_cov_params * multiplier
            if r_matrix is None:
                cov_p[self.analysis.is_diverged] = cov_p[:, self.analysis.is_diverged] = np.nan
        cov_p = self._read_cov_p(cov_p)
        cov = self._build_array_results().cov_params(r_matrix, column, cov_p=cov_p, other=other)
        return self._label(cov, self._index) if r_matrix is None and column is None else cov

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> Any:
        """Return confidence intervals for the parameters.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        method : {"wald", "profile"}, optional
            By default Wald intervals, but profile likelihood intervals for a prevalence, for a
            parameter that diverged or lies on a bound, and for a penalized fit.

        Returns
        -------
        DataFrame or ndarray
            The lower and upper limits. A limit that the data do not bound is infinite.
        """
        return self._label(self.analysis.compute_limits(alpha, method))

    @require_operation("estimands")
    def predict(self, exog: Any = None, which: str = "truth", *, transform: bool = True) -> Any:
        """Predict the trait, the masked answer, or the mean of a scrambled number's true value.

        Parameters
        ----------
        exog : DataFrame, dict or array, optional
            New rows. By default the fitted ones. A row with a missing value gets NaN.
        which : {"truth", "answer", "posterior", "linear"}
            The probability of the trait given the covariates; of the masked answer; of the trait
            given the answer too; or a binary trait's linear predictor. For ``"answer"`` and
            ``"posterior"``, `exog` also holds the columns that give each row's design, and for
            ``"posterior"`` its answer. ``"mean"`` is statsmodels' name for ``"truth"``.
        transform : bool
            Whether to apply the formula to `exog`. If False, `exog` is the design matrix.

        Returns
        -------
        Series, DataFrame or ndarray
            With two categories the probability of the second, and otherwise a column for each.
        """
        return predict(self.analysis.spec, self.analysis.estimate.params, exog, which, transform)

    @property
    def fittedvalues(self) -> Any:
        """The fitted probability of the trait, or mean of the true value, in each row."""
        return self.predict()

    def bootstrap(
        self,
        n_replicates: int = 1000,
        method: str | None = None,
        *,
        groups: Any = None,
        rng: Seed = None,
        n_jobs: int | None = None,
    ) -> BootstrapResults:
        """Refit the model to many replicates of the survey.

        Parameters
        ----------
        n_replicates : int
        method : {"parametric", "cases", "clusters"}, optional
            Draw new answers from the fit, resample respondents within arms, or resample clusters.
            The default follows the covariance type: parametric for the information, cases for a
            sandwich, clusters for clusters. A survey is resampled within its strata.
            Scrambled answers have no parametric bootstrap, and a random intercept none of cases.
        groups : column name, Series or array, optional
            The clusters, if the fit has none. By default the groups of any random intercept.
        rng : int or numpy.random.Generator, optional
            The source of randomness. A seed gives the same result for any `n_jobs`.
        n_jobs : int, optional
            The number of workers, as in joblib.

        Returns
        -------
        BootstrapResults
        """
        count, rng = read_integer("n_replicates", n_replicates, 2), make_generator(rng)
        return run_bootstrap(self.analysis, count, method, groups, rng, n_jobs)

    def _build_summary_parts(self, alpha: float) -> SummaryParts:
        """Return the summary's header, the tables that follow the parameters, and its notes."""
        return SummaryParts(build_metadata(self.analysis), [], build_sample_notes(self.analysis))

    def _build_parameter_table(self, alpha: float) -> Table:
        return format_parameters(build_parameter_frame(self.analysis, alpha), self.status)

    def summary(
        self,
        alpha: float = 0.05,
        title: str | None = None,
        *,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
    ) -> Summary:
        """Summarize the fit.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        title : str, optional
        yname : str, optional
            The name to show for the dependent variable.
        xname : sequence of str, optional
            The name to show for each parameter.

        Returns
        -------
        Summary
            Print it, or call ``as_latex()``, ``as_html()`` or ``as_csv()``.
        """
        parameters = self._build_parameter_table(alpha)
        metadata, tables, notes = self._build_summary_parts(alpha)
        metadata = rename_outcome(metadata, yname)
        title = title or f"{self.analysis.spec.title} Results"
        return build_summary(metadata, [parameters, *tables], notes, xname, title)

    def summary2(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        float_format: str = "%.4f",
    ) -> FrameSummary:
        """Summarize the fit in DataFrames.

        Parameters
        ----------
        yname, xname, title, alpha
            As in :meth:`summary`.
        float_format : str
            The printf-style format of the numbers.

        Returns
        -------
        statsmodels.iolib.summary2.Summary
            ``tables[0]`` describes the fit, and ``tables[1]`` has a row per parameter.
        """
        frame = build_parameter_frame(self.analysis, alpha)
        metadata, _, notes = self._build_summary_parts(alpha)
        summary = FrameSummary()
        summary.add_title(title or f"{self.analysis.spec.title} Results")
        summary.add_dict({f"{label}:": value for label, value in rename_outcome(metadata, yname)})
        names = read_xname(xname, list(frame.index))
        summary.add_df(frame.set_axis(names), float_format=float_format)
        for note in notes:
            summary.add_text(note)
        return summary

    def remove_data(self) -> None:
        """Drop every respondent's row from this result, and keep its summary and Wald tests."""
        spec, estimate = self.analysis.spec, self.analysis.estimate
        if (snapshot := self.analysis.snapshot) is None:
            snapshot = SummarySnapshot()
            self.analysis = FittedAnalysis(spec, estimate, self.use_t, snapshot)
            self.summary()
        model = self.model.replace_spec(spec.remove_rows())
        analysis = FittedAnalysis(model.spec, estimate.remove_rows(), self.use_t, snapshot)
        # Cached properties can hold rows too.
        self.__dict__ = type(self)(model, analysis).__dict__

    def save(self, fname: str | os.PathLike[str] | IO[bytes], remove_data: bool = False) -> None:
        """Save the result, with only the columns that the model used.

        Parameters
        ----------
        fname : path or binary file
        remove_data : bool
            Whether to omit every respondent's row from the file. This result is not modified.
        """
        result = copy.copy(self)
        if remove_data:
            result.remove_data()
        storage.write(result, fname)

    @classmethod
    def load(cls, fname: str | os.PathLike[str] | IO[bytes]) -> Any:
        """Open a saved result, as :func:`rrmodels.load` does."""
        return storage.read(fname, Scope.from_caller().namespace)

    def get_state(self) -> dict[str, Any]:
        """Return the saved fields."""
        model = self.model.replace_spec(self.analysis.spec)
        estimate, snapshot = self.analysis.estimate, self.analysis.snapshot
        return {"model": model, "fit": estimate, "use_t": self.use_t, "snapshot": snapshot}

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(self)

    def __copy__(self, memo: Any = None) -> BaseResults:
        analysis = copy.copy(self.analysis)
        analysis.snapshot = copy.deepcopy(analysis.snapshot)
        return type(self)(self.model, analysis)

    # The referenced objects are immutable, and the serialized form would lose the frame.
    __deepcopy__ = __copy__

    def initialize(self, *args: Any, **kwargs: Any) -> None:
        """Raise NotAvailableError: the parameters of a result are immutable."""
        raise NotAvailableError("A result cannot be given other parameters. Fit the model again.")

    def __repr__(self) -> str:
        title = self.analysis.spec.title
        return f"<{type(self).__name__}: {title}, {self.nobs} respondents, {self.status}>"
