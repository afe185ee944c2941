"""The result of screening items, one at a time."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any

import numpy as np
import pandas as pd

from rrmodels import storage
from rrmodels.components.items.classification import ClassPosterior, read_threshold, require_answer
from rrmodels.components.items.component import ItemComponent, format_probability_name
from rrmodels.components.items.reader import ItemName
from rrmodels.components.items.results import classify_with_warnings
from rrmodels.components.items.weights import read_new_weights
from rrmodels.designs.design import make_label_index
from rrmodels.estimation.parameters import format_label
from rrmodels.inference.prediction_rows import convert_new_data
from rrmodels.reporting.summary import Summary, describe_design, format_metadata
from rrmodels.reporting.tables import Table, format_numbers
from rrmodels.results.composition import LatentClassResults
from rrmodels.validation import Array, check_choice, describe_value, format_values, suggest_value


class _ItemFits(Mapping[str, LatentClassResults]):
    """The single-item models, each fitted on first access."""

    def __init__(self, screening: Screening) -> None:
        self._screening, self._names = screening, screening.table.index
        self._fitted: dict[str, LatentClassResults] = {}

    def __getitem__(self, name: str) -> LatentClassResults:
        if name not in self._names:
            items, hint = format_values(self._names), suggest_value(name, self._names)
            raise KeyError(f"{describe_value(name)} is not among the items {items}.{hint}")
        if name not in self._fitted:
            model, params = self._screening._build_item_model(name)
            self._fitted[name] = model.fit(model.spec.parameters.matrix @ params, n_starts=1)
        return self._fitted[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@storage.saved("screening", "table model joints notes")
@dataclass(eq=False, repr=False)
class Screening:
    """The result of :func:`~rrmodels.screen_items`.

    Attributes
    ----------
    table : DataFrame
        A row per item: ``statistic``, ``df``, ``pvalue``, ``pvalue_adjusted``, ``pvalue_bootstrap``
        if it was asked for, and ``selected``. The estimates follow: the prevalence under the null
        and the full model, each level's probability under the null, as ``P(2)``, and under the full
        model, as ``P(2|truth=1)``.
    model : LatentClassRR
        The model of the same rows with every item.
    joints : list of ndarray
        Each item's fitted joint probabilities, as (levels, truths).
    notes : list of str
        How the items were tested and selected.
    """

    table: pd.DataFrame
    model: Any
    joints: list[Array]
    notes: list[str]
    _values: dict[str, Any] | None = storage.transient()

    @property
    def selected(self) -> list[str]:
        """The names of the selected items. In ``items=``, each stands for what was screened."""
        names, values = self.table.index[self.table["selected"]], self._values or {}
        items = {item.name: item for item in self._component.items}
        return [ItemName.from_item(items[name], values.get(name)) for name in names]

    @cached_property
    def results(self) -> Mapping[str, LatentClassResults]:
        """Each item's full model, with standard errors: the paper's Table 2."""
        return _ItemFits(self)

    @property
    def _component(self) -> ItemComponent:
        return self.model.spec.get_component("items")

    def _build_item_model(self, name: str) -> tuple[Any, Array]:
        """Return the model with one item, and its maximum in the solvers' coordinates."""
        component = self._component
        index = [item.name for item in component.items].index(name)
        joint, item = self.joints[index], component.items[index]
        single = replace(component, items=[item], codes=component.codes[:, [index]])
        model = self.model.replace_spec(self.model.spec.replace_component(single))
        probabilities = condition_on_truth(joint)
        probabilities = np.where(np.isnan(probabilities), item.proportions[:, None], probabilities)
        return model, np.concatenate([joint.sum(axis=0), probabilities.ravel()])

    def _assign_rows(
        self, data: Any, items: Sequence[str] | None, threshold: float | None
    ) -> tuple[ClassPosterior, Array]:
        """Return one item's posterior, for its labels, and each row's truth index."""
        names = self.selected if items is None else [items] if isinstance(items, str) else items
        if not len(names):
            raise ValueError("No item is selected. Raise alpha, or name some with items=.")
        require_answer(self.model.spec, data, "Criterion 2 needs it.")
        maximum: Any = 0.0
        for name in names:
            check_choice("items", name, self.table.index)
            model, params = self._build_item_model(name)
            posterior = ClassPosterior.compute(model.spec, params, data, True, None)
            maximum = np.maximum(maximum, posterior.expand_to_rows(posterior.probabilities[:, 1:]))
        indices = (maximum.argmax(axis=1) + 1) * (maximum.max(axis=1) >= read_threshold(threshold))
        return posterior, np.where(np.isnan(maximum[:, 0]), np.nan, indices)

    def classify(
        self,
        data: Any = None,
        *,
        items: Sequence[str] | None = None,
        threshold: float | None = None,
    ) -> pd.Series:
        """Flag whoever any selected item's own model flags: the paper's criterion 2.

        Parameters
        ----------
        data : DataFrame or dict, optional
            New rows. By default the screened ones.
        items : sequence of str, optional
            The items to use, in place of the selected ones.
        threshold : float, optional
            The posterior probability from which a model flags. By default 0.5.

        Returns
        -------
        Series
            The first truth for those whom no model flags. The others get the later truth that has
            the highest posterior probability in any model.
        """
        posterior, indices = self._assign_rows(data, items, threshold)
        return posterior.label_classes(indices, "criterion 2")

    def crosstab(
        self,
        result: LatentClassResults,
        data: Any = None,
        *,
        items: Sequence[str] | None = None,
        threshold: float | None = None,
    ) -> pd.DataFrame:
        """Count the respondents by both criteria: the paper's Table 4.

        Parameters
        ----------
        result : LatentClassResults
            The fit that gives criterion 1.
        data, items, threshold
            As in :meth:`classify`.

        Returns
        -------
        DataFrame
            Criterion 2 in the rows and criterion 1 in the columns, with totals. The counts allow
            for ``freq_weights``, in new rows too, and not for sampling weights. Without `data`,
            the screened and the fitted rows are paired by their labels.
        """
        if not isinstance(result, LatentClassResults):
            raise TypeError(f"result must be a LatentClassRR fit, got {describe_value(result)}.")
        sample, fitted_sample = self.model.spec.sample, result.model.spec.sample
        if sample.arms.truths != fitted_sample.arms.truths:
            raise ValueError(
                f"The truths differ: {sample.arms.truths} and {fitted_sample.arms.truths}."
            )
        order = _pair_rows(self.model.spec, result.model.spec) if data is None else slice(None)
        second, k = self._assign_rows(data, items, threshold)[1], len(sample.arms.truths)
        first = classify_with_warnings(result, data, threshold)[order]
        is_valid = ~np.isnan(first + second)
        weights = sample.respondents.counts if data is None else self._read_counts(result, data)
        counts = np.bincount((second * k + first)[is_valid].astype(int), weights[is_valid], k * k)
        summation = np.vstack([np.eye(k, dtype=int), np.ones(k, dtype=int)])
        labels = [*sample.arms.truths, "total"]
        index, columns = (make_label_index(labels, f"criterion {number}") for number in (2, 1))
        table = summation @ counts.astype(int).reshape(k, k) @ summation.T
        return pd.DataFrame(table, index, columns)

    def _read_counts(self, result: LatentClassResults, data: Any) -> Array:
        """Read new rows' frequencies from the screening's column, or else from `result`'s."""
        frame, role = convert_new_data(self.model.spec, data), "freq_weights"
        components = self._component, result.model.spec.get_component("items")
        names = [c.weight_names[role] for c in components if role in c.weight_names]
        names = [name for name in names if name in frame] or names
        return read_new_weights({role: names[0]} if names else {}, frame)

    def summary(self) -> Summary:
        """Summarize the tests and the estimates.

        Returns
        -------
        Summary
            Print it, or call ``as_latex()``, ``as_html()`` or ``as_csv()``.
        """
        model, table, truths = self.model, self.table, self._component.truths
        metadata = [
            ("Dep. Variable", model.endog_names),
            ("No. Observations", str(round(model.spec.respondents.nobs))),
            ("Items", str(len(table))),
            ("Selected", str(len(self.selected))),
        ]
        pvalues = [name for name in table if name.startswith("pvalue")]
        prevalences = [name for name in table if name.startswith(("prevalence", "pi["))]
        tests, by_level = [], []
        for item, (_, row) in zip(self._component.items, table.iterrows(), strict=True):
            numbers = [f"{row['statistic']:.3f}", str(row["df"]), *_format_fixed(row[pvalues])]
            tests.append([item.name, *numbers, "yes" * row["selected"]])
            for level in item.levels:
                names = [format_probability_name(level, truth) for truth in (None, *truths)]
                by_level.append([f"{item.name}={format_label(level)}", *_format_fixed(row[names])])
        headers = ["", "statistic", "df", *(p.removeprefix("pvalue_") for p in pvalues), "selected"]
        by_item = [[name, *_format_fixed(row)] for name, row in table[prevalences].iterrows()]
        tables = [
            format_metadata(metadata, "Screening of Items"),
            Table(tests, headers, "Tests of association with the trait"),
            Table(by_item, ["", *prevalences], "Prevalence"),
            Table(by_level, ["", "null", *(f"truth {t}" for t in truths)], "Item probabilities"),
        ]
        return Summary(tables, [*describe_design(model.spec), *self.notes])

    def save(self, fname: str | os.PathLike[str] | IO[bytes], remove_data: bool = False) -> None:
        """Save the screening, for :func:`rrmodels.load`.

        Parameters
        ----------
        fname : path or binary file
        remove_data : bool
            Whether to leave every respondent's row out of the file. New rows can still be
            classified.
        """
        model = self.model
        if remove_data:
            model = model.replace_spec(model.spec.remove_rows())
        storage.write(replace(self, model=model), fname)

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(self)

    def __repr__(self) -> str:
        selected = format_values(self.selected) or "none"
        return f"<Screening: {len(self.table)} items, selected {selected}>"


def _pair_rows(screened: Any, fitted: Any) -> Array | slice:
    """Return each screened row's index among the fitted rows. Raise if the respondents differ."""
    left, right = screened.respondents, fitted.respondents
    left.check_rows()
    right.check_rows()
    order: Any = slice(None)
    mismatch = f"different rows ({len(left):,} and {len(right):,})"
    if len(left) == len(right):
        first = _stack_common_values(screened, fitted)
        second = _stack_common_values(fitted, screened)
        labels, others, is_paired = left.index, right.index, True
        # Arrays and saved results have no labels, so only their values can be compared.
        has_labels = all(side.row_index.has_input_labels for side in (left, right))
        if has_labels and not labels.equals(others):
            is_paired = labels.is_unique and others.is_unique and labels.isin(others).all()
            order = others.get_indexer(labels) if is_paired else order
        if is_paired and np.array_equal(first, second[order]):
            return order
        if np.array_equal(first[np.lexsort(first.T)], second[np.lexsort(second.T)]):
            mismatch = "rows that differ only in order or labels, and the labels do not pair them"
    raise ValueError(f"The screening and the fit used {mismatch}. Pass the rows as data=.")


def _index_item_codes(spec: Any) -> dict[str, Array]:
    """Map the definition of each item that was not recoded to its codes."""
    component = spec.get_component("items")
    return {
        repr((item.code or item.name, item.scope.constants, item.levels)): codes
        for item, codes in zip(component.items, component.codes.T, strict=True)
        if not item.is_recoded
    }


def _stack_common_values(spec: Any, other: Any) -> Array:
    """Return the answers and frequencies of `spec`, and the items that `other` defines alike."""
    codes = _index_item_codes(spec)
    common = [codes[key] for key in sorted(codes.keys() & _index_item_codes(other).keys())]
    return np.column_stack([spec.sample.answer, spec.respondents.counts, *common])


def condition_on_truth(joint: Array) -> Array:
    """Return P(level | truth) from `joint`, or NaN for a truth with a proportion of 0."""
    totals = joint.sum(axis=0)
    return joint / np.where(totals > 0, totals, np.nan)


def _format_fixed(values: pd.Series) -> list[str]:
    # Beside a 1, small probabilities keep their fixed decimals.
    return format_numbers([*values.astype(float), 1])[:-1]
