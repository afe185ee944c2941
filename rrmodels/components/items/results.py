"""The result of fitting a latent class model."""

from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.components.items.checks import LatentChecks
from rrmodels.components.items.classification import ClassPosterior, require_answer
from rrmodels.components.items.search import maximize_exchanged
from rrmodels.exceptions import InterpretationWarning, warn
from rrmodels.inference.analysis import FittedAnalysis
from rrmodels.inference.estimand import get_reported_scores
from rrmodels.inference.estimate_tables import make_cross_index, make_estimate_table
from rrmodels.inference.group_means import GroupMean
from rrmodels.inference.hypothesis import ADJUSTMENTS, TestResult, adjust_pvalues
from rrmodels.inference.prediction import predict
from rrmodels.inference.section import ComponentMethods, SummarySection, require_operation
from rrmodels.inference.snapshot import keep_in_snapshot
from rrmodels.validation import Array, check_choice

# The significance level of the tests in the summary.
_ALPHA = 0.05
# With more item levels than this, the test of fit takes too long to be in every summary.
_MAX_SUMMARY_LEVELS = 40


class ItemMethods(ComponentMethods):
    """The classification by items, and the tests of the latent class model."""

    @cached_property
    def _checks(self) -> LatentChecks:
        return LatentChecks(self.analysis.spec, self.analysis.estimate)

    def item_probabilities(self, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the probability of each level of each item, given the truth.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table by ``item``, ``level`` and ``truth``. A probability of 0 or 1 has no
            standard error, and a profile likelihood interval.
        """
        analysis, parameters = self.analysis, self.analysis.parameters
        component, block = analysis.spec.get_component("items"), analysis.spec.slices["items"]
        # Each probability is a reported parameter or its complement.
        inverse, offset = parameters.inverse[block], parameters.offset[block]
        source, sign = np.abs(inverse).argmax(axis=1), inverse.sum(axis=1)
        limits = offset[:, None] + sign[:, None] * analysis.compute_limits(alpha, None)[source]
        keys = [(i.name, v, t) for i in component.items for v in i.levels for t in component.truths]
        index = _make_ordered_index(keys, ["item", "level", "truth"])
        values = np.where(analysis.is_diverged[source], np.nan, analysis.estimate.params[block])
        return make_estimate_table(values, analysis.std_err[source], np.sort(limits), index)

    def posterior(self, data: Any = None, *, use_answer: bool = True) -> Any:
        """Return the probability of the trait, given a respondent's answer, items and covariates.

        Parameters
        ----------
        data : DataFrame or dict, optional
            New rows. By default the fitted ones. A row that lacks its answer or a covariate gets
            NaN, and one that lacks items uses its observed ones. One that is impossible under the
            fit gets NaN, with a warning.
        use_answer : bool
            False leaves the masked answer out, for people who were not asked for it.

        Returns
        -------
        Series, DataFrame or ndarray
            With two truths the probability of the second, and otherwise a column for each.
        """
        return self._compute_posterior(data, use_answer).tabulate()

    def _compute_posterior(self, data: Any, use_answer: bool = True) -> ClassPosterior:
        spec, estimate = self.analysis.spec, self.analysis.estimate
        if use_answer:
            require_answer(spec, data, "To use the items alone, pass use_answer=False.")
        return ClassPosterior.compute(spec, estimate.params, data, use_answer, estimate.weights)

    def predict(self, exog: Any = None, which: str = "truth", *, transform: bool = True) -> Any:
        """Predict as :meth:`RRResults.predict` does.

        Only ``which="posterior"`` uses the items, and it is :meth:`posterior`.
        """
        if which == "posterior" and (transform or exog is None):
            return self.posterior(exog)
        return predict(self.analysis.spec, self.analysis.estimate.params, exog, which, transform)

    def classify(
        self, data: Any = None, *, threshold: float | None = None, use_answer: bool = True
    ) -> Any:
        """Give each respondent the most likely truth: the paper's criterion 1.

        Parameters
        ----------
        data : DataFrame or dict, optional
            New rows, as in :meth:`posterior`. By default the fitted ones.
        threshold : float, optional
            For a binary trait, the posterior probability from which it is assigned. By default 0.5.
        use_answer : bool
            As in :meth:`posterior`.

        Returns
        -------
        Series or ndarray
            The labels of the truths.

        Warns
        -----
        InterpretationWarning
            If the link test rejects, unrelated items would fit as well, or the answers do not
            identify the class labels.
        """
        posterior = self._compute_posterior(data, use_answer)
        indices = posterior.expand_to_rows(posterior.assign_classes(threshold))
        self._emit_items_warning()
        return posterior.label_classes(indices, "criterion 1")

    def _emit_items_warning(self) -> None:
        if message := self._find_items_warning():
            warn(message, InterpretationWarning)

    @keep_in_snapshot("entropy")
    def entropy(self, data: Any = None, *, use_answer: bool = True) -> float:
        """Measure how sharply the posterior separates the classes.

        Parameters
        ----------
        data, use_answer
            As in :meth:`posterior`. New rows are weighted by the columns that the model was.

        Returns
        -------
        float
            One minus the posterior's mean entropy over the log of the number of classes. It is 1 if
            everyone's class is certain.
        """
        posterior = self._compute_posterior(data, use_answer)
        return posterior.apply_weights(self.analysis.spec, data).compute_entropy()

    @keep_in_snapshot("error_rates")
    def error_rates(
        self, data: Any = None, *, threshold: float | None = None, use_answer: bool = True
    ) -> pd.Series:
        """Return the expected misclassification rates of :meth:`classify` under the model.

        Parameters
        ----------
        data, threshold, use_answer
            As in :meth:`classify`. New rows are weighted by the columns that the model was.

        Returns
        -------
        Series
            The ``overall`` rate, and the rate among those with each truth. For a binary trait these
            are ``false_positive`` and ``false_negative``.
        """
        posterior = self._compute_posterior(data, use_answer)
        return posterior.apply_weights(self.analysis.spec, data).compute_error_rates(threshold)

    @keep_in_snapshot("link_test")
    def _get_link_test(self) -> TestResult:
        return self._link_result

    @cached_property
    def _link_result(self) -> TestResult:
        return self._checks.test_link()

    @require_operation("item_tests")
    def link_test(self) -> TestResult:
        """Test that the classes are the trait: that they answer as the design says the truths do.

        The model is refitted with the probabilities of the answers free in each class and arm, and
        compared by the likelihood ratio. With weights, clusters or more than 12 designs it is a
        score test against mixing in another truth's answer distribution, with Rao and Scott's
        correction for the sample design.

        Returns
        -------
        TestResult

        Raises
        ------
        ValueError
            If the items are too few to form classes without the answer, or nobody answered two.
        """
        if not (test := self._get_link_test()).df:
            raise ValueError(_NO_LINK_MESSAGE)
        return test

    @require_operation("item_tests")
    def gof(self, kind: str | None = None) -> TestResult:
        """Test whether the answers and items follow the model.

        Parameters
        ----------
        kind : {"deviance", "pearson", "pairs"}, optional
            The first two compare the count of every pattern with the fit, and need well-filled
            cells and independent respondents. ``"pairs"`` sums the statistics of
            :meth:`pairwise_residuals`, scaled for their correlation. The default is the deviance
            (G squared) where it is valid, and otherwise ``"pairs"``.

        Returns
        -------
        TestResult

        Raises
        ------
        ValueError
            If the model leaves no degrees of freedom.
        """
        check_choice("kind", kind, (None, "deviance", "pearson", "pairs"))
        if not (test := self._test_patterns(kind)).df:
            raise ValueError("The model can fit any data, so there is no test of fit. Add items.")
        return test

    @keep_in_snapshot("pattern_test")
    def _test_patterns(self, kind: str | None) -> TestResult:
        if kind is None and not (self.analysis.has_ratio_tests and self._checks.is_dense):
            kind = "pairs"
        if kind == "pairs":
            return self._checks.test_all_pairs()
        self.analysis.check_ratio_test()
        return self._checks.test_saturated(kind or "deviance")

    @require_operation("item_tests")
    def pairwise_residuals(self, adjust: str = "holm") -> pd.DataFrame:
        """Test each pair of items, and each item with the answer, for local dependence.

        Each is a score test for an association within the classes, which allows for the fitted
        parameters and for the sample design.

        Parameters
        ----------
        adjust : str
            How to adjust the p-values, such as ``"holm"`` or ``"fdr_bh"``.

        Returns
        -------
        DataFrame
            A row per pair, with ``residual``, ``statistic``, ``df``, ``pvalue`` and
            ``pvalue_adjusted``. The residual, for two binary variables, is standard normal under
            the model and positive if their second levels go together.
        """
        check_choice("adjust", adjust, ADJUSTMENTS)
        spec = self.analysis.spec
        names = [spec.source.name, *(item.name for item in spec.get_component("items").items)]
        sizes = combinations(self._checks.shape, 2)
        rows = [
            (sign * test.statistic**0.5 if next(sizes) == (2, 2) else np.nan, *test)
            for batch in self._checks.test_pairs()
            for test, sign, _ in batch
        ]
        index = _make_ordered_index(list(combinations(names, 2)), ["first", "second"])
        table = pd.DataFrame(rows, index, ["residual", *TestResult._fields])
        table["pvalue_adjusted"] = adjust_pvalues(table["pvalue"].to_numpy(), adjust)
        return table[["residual", "statistic", "df", "pvalue", "pvalue_adjusted"]]

    @keep_in_snapshot("compare_prevalence")
    def compare_prevalence(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compare the model's prevalence with the estimate from the masked answers alone.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table. The second estimate takes the designs as followed, and assumes
            nothing about items or covariates.
        """
        analysis = self.analysis
        refit = analysis.refit(replace(analysis.spec, components=()))
        reduced = FittedAnalysis(refit.spec, replace(refit.estimate, prior_sd=None), refit.use_t)
        tables = [analysis.tabulate(GroupMean(analysis, None, "prevalence"), alpha)]
        tables += [reduced.tabulate(GroupMean(reduced, None, "prevalence", separate=True), alpha)]
        sources = pd.Index(["latent class model", "masked answers alone"], name="source")
        categories = get_reported_scores(self.analysis.spec)[1]
        return pd.concat(tables).set_axis(make_cross_index(sources, categories, ""))

    def _fit_without_items(self) -> Array:
        spec, estimate = self.analysis.spec.remove_component("items"), self.analysis.estimate
        likelihood = spec.build_likelihood(estimate.weights, estimate.prior_sd)
        return spec.maximize(likelihood, spec.compute_starts()).best.params[0]

    @cached_property
    def _independence_test(self) -> TestResult:
        return self._checks.test_independence(self._fit_without_items())

    @cached_property
    def _exchange_loss(self) -> float:
        """Twice the log-likelihood lost by the best solution with two classes exchanged."""
        fit, spec = self.analysis.estimate, self.analysis.spec
        likelihood = spec.build_likelihood(fit.weights, fit.prior_sd)
        exchanged = maximize_exchanged(spec, likelihood, fit.params)
        differs = np.abs(exchanged.params - fit.params)[:, spec.slices["items"]].max(axis=1) > 0.01
        value = likelihood.evaluate(fit.params[None], order=0).value[0]
        loss = value - exchanged.value[differs].max(initial=-np.inf)
        return 2 * loss / self._checks.design_effect

    @keep_in_snapshot("items_warning")
    def _find_items_warning(self) -> str | None:
        """Return the warning that the classes may not represent the trait, or None."""
        has_tests = self.analysis.spec.supports("item_tests")
        if has_tests and (test := self._get_link_test()).pvalue < _ALPHA:
            return (
                f"The classes are not the trait: the link test rejects ({test.describe()}). The "
                "items group respondents by something else, or the answers do not follow the "
                "design. Use neither this model's prevalence nor its classification."
            )
        if (test := self._independence_test).pvalue >= _ALPHA:
            return (
                "The items may say nothing about the trait: the fit is no better than the model "
                f"of unrelated items (likelihood ratio {test.statistic:.1f}). Use the prevalence "
                "from the masked answers alone, and do not classify."
            )
        if self._exchange_loss < self.analysis.compute_critical_value(_ALPHA) ** 2:
            return (
                "The masked answers do not settle which class has the trait: the model fits about "
                "as well with the classes exchanged. Errors and intervals do not allow for that."
            )
        return None

    def _describe_starts(self) -> str:
        retvals = self.analysis.estimate.retvals
        text = f"{retvals['n_best']} of {retvals['n_starts']} starts reached the best maximum."
        item_count = len(self.analysis.spec.get_component("items").items)
        is_unreplicated = retvals["n_best"] < 2 and item_count > 1
        return text + " Try more, with fit(n_starts=100)." * is_unreplicated


_NO_LINK_MESSAGE = (
    "There is no link test: the items that respondents answered together are too few to form "
    "classes without the masked answer."
)


def _make_ordered_index(labels: list[tuple[Any, ...]], names: list[str]) -> pd.MultiIndex:
    """Make an index whose levels keep their order, so that it can be sliced without sorting."""
    columns = (pd.Index(list(column), tupleize_cols=False) for column in zip(*labels, strict=True))
    codes, levels = zip(*map(pd.factorize, columns), strict=True)
    return pd.MultiIndex(levels, codes, names=names)


def build_section(results: ItemMethods, alpha: float) -> SummarySection:
    """Report the tests of the model, its error rates and the search."""
    spec, notes = results.analysis.spec, [results._find_items_warning()]
    if spec.supports("item_tests"):
        link = results._get_link_test()
        notes.append(f"Link test: {link.describe()}." if link.df else _NO_LINK_MESSAGE)
        if len(spec.measurements["items"].item) > _MAX_SUMMARY_LEVELS:
            notes.append("For a test of fit, call gof().")
        elif (test := results._test_patterns(None)).df:
            advice = " The model does not fit: see pairwise_residuals()." * (test.pvalue < _ALPHA)
            notes.append(f"Fit test: {test.describe()}.{advice}")
    rates = (f"{k.replace('_', ' ')} {v:.3f}" for k, v in results.error_rates().dropna().items())
    notes.append(f"Expected error rates of classify(): {', '.join(rates)}.")
    if "n_best" in results.analysis.estimate.retvals and not spec.integrator:
        notes.append(results._describe_starts())
    item_count = len(spec.get_component("items").items)
    metadata = [("Items", str(item_count)), ("Entropy", f"{results.entropy():.3f}")]
    return SummarySection(metadata, list(filter(None, notes)), results.compare_prevalence(alpha))


def classify_with_warnings(results: ItemMethods, data: Any, threshold: float | None) -> Array:
    """Return each row's index among the truths, as :meth:`ItemMethods.classify` assigns it."""
    posterior = results._compute_posterior(data)
    indices = posterior.expand_to_rows(posterior.assign_classes(threshold))
    results._emit_items_warning()
    return indices
