"""Posterior probabilities of the classes, and the classification that they give."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from rrmodels.components.items.likelihood import mask_answers
from rrmodels.components.items.weights import read_new_weights
from rrmodels.data.formula import find_columns
from rrmodels.designs.design import make_label_index
from rrmodels.estimation.parameters import format_label
from rrmodels.estimation.spec import ModelSpec
from rrmodels.exceptions import InterpretationWarning, warn
from rrmodels.inference.prediction_rows import (
    PredictionRows,
    convert_new_data,
    read_new_rows,
    read_targets,
)
from rrmodels.validation import Array, describe_value, read_probability


@dataclass(frozen=True)
class ClassPosterior:
    """The posterior probabilities of the truths, conditional on all observations.

    Attributes
    ----------
    targets : PredictionRows
    truths : tuple
    probabilities : ndarray, shape (cells, truths)
        NaN for a cell whose likelihood is 0 under the fit.
    weights : ndarray, shape (cells,)
    """

    targets: PredictionRows
    truths: tuple[Any, ...]
    probabilities: Array
    weights: Array

    @classmethod
    def compute(
        cls, spec: ModelSpec, params: Array, data: Any, use_answer: bool, weights: Array | None
    ) -> ClassPosterior:
        """Compute the posterior at the solvers' `params`, in new rows or in the fitted ones.

        `weights` replaces those of the fitted rows. For new rows, see :meth:`apply_weights`.
        """
        if not use_answer and (reduced := spec.remove_component("noncompliance")) is not spec:
            spec, params = reduced, spec.select_params(params, reduced)
        if data is None:
            targets = replace(read_targets(spec, None), patterns=spec.patterns)
            likelihood = spec.build_likelihood(weights)
        else:
            targets, likelihood = read_new_rows(spec, data, use_answer)
        if not use_answer:
            likelihood = replace(likelihood, cells=mask_answers(likelihood.cells))
        probabilities = likelihood.compute_posterior(params[None])[0][:, 0].T
        # The likelihood floors probabilities above 0, which cancels if every truth is floored.
        items, item_params = spec.measurements["items"], params[spec.slices["items"]]
        probabilities[items.find_impossible_truths(item_params, likelihood.cells)] = 0
        totals = probabilities.sum(axis=1, keepdims=True)
        if count := targets.patterns.expand(totals == 0).sum():
            warn(
                f"{count:,} of {len(targets.index):,} rows are impossible under the fit, and get "
                "NaN: for every class, they have a value whose estimated probability is 0. "
                "See item_probabilities(), and merge rare levels or omit rare items.",
                InterpretationWarning,
            )
        probabilities /= np.where(totals > 0, totals, np.nan)
        return cls(targets, spec.sample.arms.truths, probabilities, likelihood.weights[0])

    def apply_weights(self, spec: ModelSpec, data: Any) -> ClassPosterior:
        """Weight the rows of `data` by the weight columns named in `spec`."""
        if data is None:
            return self
        names = spec.get_component("items").weight_names
        weights = read_new_weights(names, convert_new_data(spec, data))
        positions = self.targets.positions
        return replace(self, weights=weights if positions is None else weights[positions])

    def tabulate(self) -> Any:
        """Return the probabilities by row, in the format of :meth:`RRResults.predict`."""
        columns = None if len(self.truths) == 2 else make_label_index(self.truths, "truth")
        return self.targets.label(self.targets.patterns.expand(self.probabilities), columns)

    def assign_classes(self, threshold: float | None) -> Array:
        """Return each cell's modal truth index. For a binary trait, apply `threshold`."""
        if len(self.truths) == 2:
            indices: Array = self.probabilities[:, 1] >= read_threshold(threshold)
        elif threshold is None:
            indices = self.probabilities.argmax(axis=1)
        else:
            raise ValueError(
                f"threshold={describe_value(threshold)} needs a binary trait. With "
                f"{len(self.truths)} truths, each respondent gets the most likely one."
            )
        return np.where(np.isnan(self.probabilities[:, 0]), np.nan, indices)

    def expand_to_rows(self, values: Array) -> Array:
        """Expand `values` from cells to rows, with NaN for incomplete rows."""
        return self.targets.restore(self.targets.patterns.expand(values))

    def label_classes(self, indices: Array, name: str) -> Any:
        """Convert each row's truth index to its label, in a Series called `name`."""
        is_valid = ~np.isnan(indices)
        labels = make_label_index(self.truths)[np.where(is_valid, indices, 0).astype(int)]
        series = pd.Series(labels, self.targets.index, name=name)
        if not is_valid.all():
            series = series.convert_dtypes().where(is_valid)
        return series if self.targets.is_labelled else series.to_numpy()

    def _compute_masses(self) -> tuple[Array, Array]:
        """Return a mask of the classifiable cells, and their (cells, truths) joint proportions."""
        is_valid = ~np.isnan(self.probabilities[:, 0]) & (self.weights > 0)
        if not is_valid.any():
            raise ValueError(
                "No row can be classified: each lacks its answer or a covariate, has no weight, or "
                "is impossible under the fit."
            )
        weights = self.weights[is_valid] / self.weights[is_valid].sum()
        return is_valid, self.probabilities[is_valid] * weights[:, None]

    def compute_entropy(self) -> float:
        """Return the relative entropy: 1 if every class is certain, and 0 if all are as likely."""
        is_valid, masses = self._compute_masses()
        entropy = -special.xlogy(masses, self.probabilities[is_valid]).sum()
        return float(1 - entropy / np.log(masses.shape[1]))

    def compute_error_rates(self, threshold: float | None) -> pd.Series:
        """Return the expected misclassification rate, overall and conditional on each truth."""
        is_valid, masses = self._compute_masses()
        is_error = self.assign_classes(threshold)[is_valid, None] != np.arange(len(self.truths))
        errors, totals = (masses * is_error).sum(axis=0), masses.sum(axis=0)
        names = [f"missed[{format_label(truth)}]" for truth in self.truths]
        names = ["false_positive", "false_negative"] if len(names) == 2 else names
        rates = [errors.sum(), *(errors / np.where(totals > 0, totals, np.nan))]
        return pd.Series(rates, ["overall", *names], name="error_rate")


def require_answer(spec: ModelSpec, data: Any, advice: str) -> None:
    """Raise ValueError, with `advice`, if `data` has no column for the masked answer."""
    if data is None:
        return
    columns = convert_new_data(spec, data).columns
    for code in filter(None, spec.source.columns):
        if code not in columns and not find_columns(((code,),), columns):
            raise ValueError(f"The new data lack the masked answer {code!r}. {advice}")


def read_threshold(threshold: float | None) -> float:
    """Read the posterior probability from which a respondent is flagged."""
    return 0.5 if threshold is None else read_probability("threshold", threshold)
