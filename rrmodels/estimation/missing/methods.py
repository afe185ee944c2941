"""Weighting and imputation: each maps a specification to a weighted fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from rrmodels.data.columns import check_finite
from rrmodels.data.conversion import convert_to_pandas
from rrmodels.data.covariates import CovariateReader
from rrmodels.data.formula import check_text
from rrmodels.data.frame import ModelFrame
from rrmodels.data.parsing import parse_right_side
from rrmodels.data.respondents import Respondents
from rrmodels.data.rows import RowReader
from rrmodels.data.scope import Scope
from rrmodels.estimation.component import ComponentBuilder
from rrmodels.estimation.estimate import Estimate, FitSettings
from rrmodels.estimation.estimator import read_settings
from rrmodels.estimation.missing.completed import build_imputed_sample
from rrmodels.estimation.missing.donors import Donors
from rrmodels.estimation.missing.full_sample import FullSample, Variable
from rrmodels.estimation.missing.imputation import Imputations, Pooling, build_donor_plan
from rrmodels.estimation.missing.two_phase import TwoPhaseDesign
from rrmodels.estimation.missing.weighting import annotate_estimate
from rrmodels.estimation.spec import ModelSpec
from rrmodels.sampling.design import SamplingDesign
from rrmodels.validation import Array


def _read_surrogates(respondents: Respondents, surrogates: Any) -> list[Variable]:
    surrogates = convert_to_pandas(surrogates)
    if isinstance(surrogates, pd.DataFrame):
        surrogates = [column for _, column in surrogates.items()]
    else:
        surrogates = respondents.split_arguments(surrogates)
    variables = [Variable(respondents.read_column(s, "surrogates"), True) for s in surrogates]
    for variable in variables:
        name, column = variable.name, variable.column
        if column.missing.any():
            raise ValueError(
                f"surrogates must be known for every respondent, but {name} is missing for "
                f"{respondents.counts @ column.missing:,.0f}. Omit it, or give its missing "
                "values a separate category."
            )
        if not column.is_labelled:
            check_finite(name, column.values)
        if variable.is_continuous:
            continue
        try:
            check_text(column)
        except ValueError as error:
            # Surrogates are columns and not terms, so the advice for a formula does not apply.
            advice = str(error).replace(f"write C({name})", "use .astype('category')")
            raise ValueError(f"The surrogate {advice}") from None
        if (level_count := variable.codes.max() + 1) > max(30, respondents.nobs / 10):
            raise ValueError(
                f"The surrogate {name} has {level_count:,} levels for {respondents.nobs:,.0f} "
                "respondents. Is it an id? Group its values."
            )
    return variables


class IncompleteData:
    """The rows of `frame` that lack at most covariates, beside the complete cases of `spec`.

    `builders` select the rows of the components, and `surrogates` is the user's argument.
    """

    def __init__(
        self, spec: ModelSpec, frame: ModelFrame, builders: list[ComponentBuilder], surrogates: Any
    ) -> None:
        self.spec, self.builders = spec, builders
        sample, indices = frame.select_full_sample()
        self.indices = np.arange(len(frame.counts))[indices]
        if spec.is_answer_only and sample.arms.answers:
            sample.check_answers_possible(sample.arms.matrices)
        all_rows, columns = sample.respondents, frame.covariates.columns if frame.covariates else {}
        covariates = {name: Variable(column.take(indices)) for name, column in columns.items()}
        shared = [name for name in covariates if name in all_rows.missing_counts]
        if builders and shared:
            raise ValueError(
                "fit_ipw() and fit_mi() handle covariates that only the trait's formula uses, and "
                f"{', '.join(shared)} is missing in another part of the model too."
            )
        is_complete = np.ones(len(all_rows), dtype=bool)
        for variable in covariates.values():
            is_complete &= ~variable.column.missing
        observed = [*build(sample, indices).get_observed_columns() for build in builders]
        others = [Variable(c) for c in observed if (c.values != c.values[0]).any()]
        others += _read_surrogates(all_rows, surrogates)
        others = [v for v in others if v.name not in covariates]
        weights = all_rows.weights * (all_rows.scale / spec.respondents.scale)
        self.full_sample = FullSample(sample, is_complete, weights, covariates, others)
        self.full_sample.check_answers()

    def read_settings(
        self, cov_type: str | None, cov_kwds: Mapping[str, Any] | None, penalty: str | None
    ) -> FitSettings:
        """Validate the options that both methods share with ``fit``."""
        all_rows = self.full_sample.sample.respondents
        cov_type = "HC0" if cov_type is None and all_rows.survey is None else cov_type
        settings = read_settings(self.spec, all_rows, cov_type, cov_kwds, penalty)
        if settings.sampling is None:
            raise ValueError(
                f"cov_type={cov_type!r} does not hold for estimated weights, which need a "
                "sandwich. Choose from 'HC0', 'HC1', 'cluster'."
            )
        sampling = replace(settings.sampling, scale=self.spec.respondents.scale)
        return settings._replace(sampling=sampling)

    def read_selection(self, formula: str, scope: Scope) -> tuple[Array, str]:
        """Return the predictors of the selection `formula` and the surrogates, with names."""
        full = self.full_sample
        rows = RowReader.from_index(full.sample.respondents.row_index)
        reader = CovariateReader(rows, parse_right_side(formula, rows.frame, "selection"), scope)
        for name, column in reader.columns.items():
            if missing_count := full.counts @ column.missing:
                raise ValueError(
                    f"selection={formula!r} can use only what is known for every respondent, but "
                    f"{name} is missing for {missing_count:,.0f}."
                )
        terms = reader.build(slice(None), full.counts)
        added = [v for v in full.others if v.is_surrogate and v.name not in reader.columns]
        columns = [v.to_numbers(np.arange(len(full.counts)), full.counts) for v in added]
        text = " + ".join([formula.strip().lstrip("~ "), *(v.name for v in added)])
        return np.hstack([terms.patterns.expand(terms.whitened), *columns]), text

    def impute(
        self,
        settings: FitSettings,
        count: int,
        donors: str | None,
        pooling: tuple[str, str],
        rng: np.random.Generator,
    ) -> tuple[ModelSpec, Estimate]:
        """Fit `count` imputations. Return the specification with the imputed rows, and the fit."""
        full, spec = self.full_sample, self.spec
        plan, recipients, donor_rows = build_donor_plan(full, donors, rng)
        imputations = Imputations.draw(cast(Donors, plan.adjustment), full.counts, count, rng)
        rows = np.append(plan.adjustment.complete, recipients)
        if len(recipients):
            sources = np.append(plan.adjustment.complete, donor_rows)
            sample = build_imputed_sample(spec.respondents, full, rows, sources)
            components = tuple(build(sample, self.indices[rows]) for build in self.builders)
            spec = replace(spec, sample=sample, components=components)
        design = cast(SamplingDesign, settings.sampling)
        sampling = TwoPhaseDesign.from_adjustment(full.sample, design, plan.adjustment, rows, count)
        estimate = Pooling(spec, sampling, imputations, settings).fit(*pooling)
        return spec, annotate_estimate(estimate, full, plan, "Multiple imputation")
