"""Results on respondents who do not follow the design."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rrmodels.components.noncompliance.component import NoncomplianceComponent
from rrmodels.components.noncompliance.estimands import (
    build_joint_mean,
    build_mean_share,
    find_affected_cells,
    tabulate_probabilities,
)
from rrmodels.components.noncompliance.reader import check_rule, resolve_rule, stack_other_matrices
from rrmodels.components.noncompliance.rules import Noncompliance
from rrmodels.exceptions import BoundaryWarning, NotAvailableError, warn
from rrmodels.inference.group_means import GroupMean
from rrmodels.inference.hypothesis import TestResult, compute_boundary_test
from rrmodels.inference.section import ComponentMethods, SummarySection, available_if
from rrmodels.inference.snapshot import keep_in_snapshot
from rrmodels.likelihood.category_models import TINY
from rrmodels.validation import check_choice, format_values, read_probabilities


def _get_component(results: Any) -> NoncomplianceComponent:
    component = results.analysis.spec.get_component("noncompliance")
    if not (component and any(share.is_rule for share in component.shares)):
        raise NotAvailableError("This needs a model with noncompliance=, e.g. rr.AlwaysAnswer(0).")
    return component


def _check_no_component(results: Any) -> None:
    results.analysis.spec.check_supports("estimands")
    if results.analysis.spec.get_component("noncompliance"):
        raise NotAvailableError(_SENSITIVITY_MESSAGE)


_SENSITIVITY_MESSAGE = (
    "sensitivity() assumes one share for everyone. Call it on a fit without noncompliance= or "
    "Unknown, with a "
    "rule that has no formula."
)


class NoncomplianceMethods(ComponentMethods):
    """The estimated shares that depart from the design, and what assumed shares would imply."""

    def _find_share_index(self, parameter: str | None) -> int:
        shares = _get_component(self).shares
        names = [share.name for share in shares if share.is_rule]
        candidates = [share.name for share in shares if share.is_testable] or names
        if parameter is None and len(candidates) == 1:
            parameter = candidates[0]
        check_choice("parameter", parameter, names)
        return [share.name for share in shares].index(str(parameter))

    @available_if(_get_component)
    def noncompliance_share(self, alpha: float = 0.05) -> pd.DataFrame:
        """Estimate the share that departs from the design.

        A share with a formula is averaged over the respondents in the arms to which it applies.
        That of :class:`~rrmodels.LieDetector` is averaged over the carriers among them.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table, with a profile likelihood interval.
        """
        analysis = self.analysis
        return pd.concat(
            tabulate_probabilities(analysis, build_mean_share(analysis, index), [share.name], alpha)
            for index, share in enumerate(_get_component(self).shares)
            if share.is_rule
        )

    @available_if(_get_component)
    def prevalence_bounds(
        self, alpha: float = 0.05, *, parameter: str | None = None
    ) -> pd.DataFrame:
        """Bound the prevalence, assuming nothing of those whose answers ignore the truth.

        :meth:`prevalence` takes them to be like everyone else. Here either none of them has the
        trait, or all do, as in cheater detection. Respondents in arms to which the share does not
        apply count at their estimated prevalence in both bounds.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        parameter : str, optional
            The name of the share, such as ``"share2"``. Required if there are several.

        Returns
        -------
        DataFrame
            An estimate table with the rows ``lower`` and ``upper``.
        """
        spec, component = self.analysis.spec, _get_component(self)
        index, share_count = self._find_share_index(parameter), len(component.shares)
        is_affected = find_affected_cells(spec, index)
        matrices = component.get_matrices(spec.sample)[*np.eye(share_count, dtype=int)[index]]
        other = matrices[component.find_affected_designs(spec.sample, index)]
        if other.shape[2] != 2 or np.ptp(other, axis=2).max() > 1e-9:
            raise ValueError(
                "Bounds need a binary trait, and a share whose answers ignore the truth, as with "
                "AlwaysAnswer and RandomAnswer."
            )
        # The axes are (lower or upper, complies or not, truth, cell).
        tables = np.zeros((2, 2, 2, len(is_affected)))
        tables[:, :, 1] = 1
        tables[0, 1, 1], tables[1, 1, 0] = ~is_affected, is_affected
        quantity = build_joint_mean(self.analysis, index, tables)
        return tabulate_probabilities(self.analysis, quantity, ["lower", "upper"], alpha)

    @available_if(_get_component)
    def test_noncompliance(self, parameter: str | None = None) -> TestResult:
        """Test that the share is 0, by the likelihood ratio.

        A share of 0 is on the boundary, so the chi-squared p-value is halved. A share with its own
        formula is tested as a constant one, since its slopes mean nothing under the null.

        Parameters
        ----------
        parameter : str, optional
            The name of the share, such as ``"share2"``. Required if there are several.

        Returns
        -------
        TestResult
        """
        return self._test_share(self._find_share_index(parameter))

    @keep_in_snapshot("share_test")
    def _test_share(self, index: int) -> TestResult:
        analysis, component = self.analysis, _get_component(self)
        analysis.check_ratio_test()
        spec, shares = analysis.spec, list(component.shares)
        share, null_spec = shares.pop(index), spec.remove_component(component.keyword)
        matrices = component.get_matrices(spec.sample).take(0, index)
        matrices = matrices.reshape(-1, *component.others.shape[1:])
        if shares:
            reduced = NoncomplianceComponent(shares, matrices[1:], matrices[0])
            null_spec = spec.replace_component(reduced)
        null = null_spec.maximize_loglike("the model without non-compliance")
        if share.anchor_probabilities is not None:
            log_probabilities = np.log(np.maximum(share.anchor_probabilities[0], TINY))
            null += analysis.weights @ log_probabilities[share.anchor]
        if share.covariates is None:
            return compute_boundary_test(2 * (analysis.llf - null))
        shares = [*shares[:index], replace(share, covariates=None), *shares[index:]]
        constant = spec.replace_component(replace(component, shares=shares))
        maximum = constant.maximize_loglike("the model with a constant share")
        return compute_boundary_test(2 * (maximum - null))

    @available_if(_check_no_component)
    def sensitivity(
        self,
        noncompliance: Noncompliance,
        shares: Sequence[float] = (0, 0.05, 0.1, 0.15, 0.2),
        alpha: float = 0.05,
    ) -> pd.DataFrame:
        """Refit with assumed shares of non-compliance, which the data need not identify.

        Parameters
        ----------
        noncompliance : Noncompliance
            Such as ``rr.AlwaysAnswer(0)``.
        shares : sequence of float
        alpha : float
            One minus the confidence level.

        Returns
        -------
        DataFrame
            An estimate table of the prevalence, by ``share``.
        """
        rule, spec = check_rule(noncompliance), self.analysis.spec
        if rule.formula is not None:
            raise ValueError(_SENSITIVITY_MESSAGE)
        arms = spec.sample.arms
        rule.check_arms(arms.labels)
        rule = resolve_rule(rule, arms, spec.source.coding)
        # Called for its check that the rule applies to these designs.
        stack_other_matrices(rule, arms)
        labels, tables, irregular = arms.labels or [None] * len(arms.designs), {}, {}
        for share in read_probabilities("shares", shares).tolist():
            designs = [rule.mix(d, share, arm) for d, arm in zip(arms.designs, labels, strict=True)]
            sample = replace(spec.sample, arms=replace(arms, designs=designs))
            refit = self.analysis.refit(replace(spec, sample=sample))
            tables[share] = refit.tabulate(GroupMean(refit, None, "prevalence"), alpha)
            if refit.status != "converged":
                reason = refit.describe_contradiction()
                irregular[share] = reason or f"The status is {refit.status!r}."
        if irregular:
            warn(
                f"At the shares {format_values(irregular)} the fit has no interior maximum, so "
                "they may be more than the answers allow. "
                f"At the highest: {irregular[max(irregular)]}",
                BoundaryWarning,
            )
        table = pd.concat(tables, names=["share"])
        return table.droplevel(1) if len(arms.truths) == 2 else table


def build_section(results: NoncomplianceMethods, alpha: float) -> SummarySection:
    """Define each share, and test it against 0."""
    notes: list[str] = []
    shares, analysis = results.analysis.spec.get_component("noncompliance").shares, results.analysis
    for index, share in enumerate(shares):
        kind = "Non-compliance" if share.is_rule else "Unknown setting"
        note = f"{kind}: {share.name} is {share.description}"
        note += ", with a logit model." if share.covariates else "."
        if share.is_testable and analysis.has_ratio_tests:
            test = results._test_share(index)
            note += f" Test that it is 0, allowing for the boundary: {test.describe()}."
        notes += filter(None, [note, share.anchor_note])
    if sum(share.is_testable for share in shares) > 1:
        notes.append(
            "The rules apply independently. A respondent to whom several apply follows the first."
        )
    return SummarySection(notes=notes)
