"""Screening items for an association with the trait."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import limits
from rrmodels.components.items.component import ItemComponent, format_probability_name
from rrmodels.components.items.reader import ItemName, list_items
from rrmodels.components.items.screening import (
    Association,
    bootstrap_pvalues,
    compute_association_tests,
)
from rrmodels.data.conversion import convert_to_frame
from rrmodels.data.scope import Scope
from rrmodels.data.source import DataSource
from rrmodels.estimation.spec import ModelSpec
from rrmodels.inference.hypothesis import ADJUSTMENTS, adjust_pvalues
from rrmodels.models.latent import LatentClassRR
from rrmodels.results.screening import Screening, condition_on_truth
from rrmodels.validation import (
    Seed,
    check_alpha,
    check_choice,
    check_keywords,
    describe_value,
    read_integer,
)

_OPTIONS = ("design", "arm", "coding", "freq_weights", "survey", "subset", "missing")


def screen_items(
    data: Any,
    answer: str | list[str],
    items: Any,
    *,
    alpha: float = 0.1,
    adjust: str = "holm",
    select: str = "pvalue",
    n_bootstrap: int = 0,
    rng: Seed = None,
    n_jobs: int | None = None,
    eval_env: Any = 0,
    **options: Any,
) -> Screening:
    """Test each item for an association with the trait, by the likelihood ratio.

    The full model is the latent class model with that one item. In the null model, the item's
    probabilities are the same for every truth.

    Parameters
    ----------
    data : DataFrame
    answer : str or list of str
        The column of masked answers, or the columns for a product of designs.
    items : list, dict or DataFrame
        As in :class:`LatentClassRR`.
    alpha : float
        An item is selected if its p-value is at most this.
    adjust : str
        How to adjust the p-values for their number, such as ``"holm"`` or ``"fdr_bh"``.
    select : {"pvalue", "pvalue_adjusted", "pvalue_bootstrap"}
        Which p-value selects.
    n_bootstrap : int
        The number of surveys to draw from each null model, for a p-value that also holds where
        estimates lie on a bound.
    rng : int or numpy.random.Generator, optional
        The source of randomness. A seed gives the same result for any `n_jobs`.
    n_jobs : int, optional
        The number of workers for the bootstrap, as in joblib.
    eval_env : int or dict
        Where expressions find what is not a column, as in :meth:`RRModel.from_formula`.
    **options
        ``design``, and any of ``arm``, ``coding``, ``freq_weights``, ``survey``, ``subset`` and
        ``missing``, as in :class:`RRModel`. With a survey the tests have Rao and Scott's
        correction.

    Returns
    -------
    Screening

    Examples
    --------
    >>> import rrmodels as rr
    >>> data = rr.datasets.simulate_latent_class(n_noise=1)
    >>> rr.screen_items(data, "y", ["k1", "k5"], design=rr.designs.warner(p=0.6082)).selected
    ['k1']
    """
    check_keywords("screen_items", options, [*_OPTIONS, *(screen_items.__kwdefaults__ or ())])
    check_alpha(alpha)
    check_choice("adjust", adjust, ADJUSTMENTS)
    n_bootstrap = read_integer("n_bootstrap", n_bootstrap, 0)
    check_choice("select", select, ("pvalue", "pvalue_adjusted", "pvalue_bootstrap"))
    if select == "pvalue_bootstrap" and not n_bootstrap:
        raise ValueError("select='pvalue_bootstrap' needs replicates, such as n_bootstrap=999.")
    if n_bootstrap and options.get("survey") is not None:
        raise ValueError("n_bootstrap draws independent respondents, so it cannot go with survey=.")
    if "design" not in options:
        raise TypeError("screen_items needs design=, such as rr.designs.warner(p=0.7).")
    answers = answer if isinstance(answer, list) else [answer]
    if not answers or not all(isinstance(name, str) for name in answers):
        raise TypeError(f"answer must name the masked answer column, got {describe_value(answer)}.")
    scope = Scope.from_caller(eval_env)
    # A generator of items can be listed only once.
    items = list(items) if isinstance(items, Iterator) else items
    model = _read_model(DataSource(convert_to_frame(data), answers, None, scope), items, options)
    sample, component = model.spec.sample, model.spec.get_component("items")
    limits.check_limit(n_bootstrap * len(component.items), limits.MAX_DRAW_ENTRIES, "stored values")
    codes = component.codes.T
    fits = compute_association_tests(sample, codes)
    pvalues = {"pvalue": np.array([fit.test.pvalue for fit in fits])}
    pvalues["pvalue_adjusted"] = adjust_pvalues(pvalues["pvalue"], adjust)
    if n_bootstrap:
        bootstrapped = bootstrap_pvalues(sample, codes, fits, n_bootstrap, rng, n_jobs)
        pvalues["pvalue_bootstrap"] = bootstrapped
    tests = {name: [getattr(fit.test, name) for fit in fits] for name in ("statistic", "df")}
    tests = pd.DataFrame(tests | pvalues | {"selected": pvalues[select] <= alpha})
    table = pd.concat([tests, _tabulate_estimates(model, component, fits)], axis=1)
    table.index = pd.Index([item.name for item in component.items], name="item")

    notes = [f"Selected: {select} <= {alpha:g}. The adjustment is {adjust}."]
    if select != "pvalue_adjusted":
        notes[0] += f" If no item were related, {alpha * len(table):.3g} would be, on average."
    if sample.respondents.survey is not None:
        notes.append("The tests have Rao and Scott's correction for the sample design.")
    elif not n_bootstrap and not all(fit.joint.all() for fit in fits):
        notes.append(
            "Some estimates lie on a bound, where the chi-squared p-values are approximate. "
            "n_bootstrap=999 gives bootstrap ones."
        )
    if sample.respondents.dropped_count:
        notes.append(sample.respondents.describe_dropped())
    values = {
        item.name: copy(spec.values if isinstance(spec, ItemName) else spec)
        for item, (_, spec) in zip(component.items, list_items(items), strict=True)
        if item.code is None
    }
    return Screening(table, model, [fit.joint for fit in fits], notes, values)


def _read_model(source: DataSource, items: Any, options: dict[str, Any]) -> LatentClassRR:
    """Read the model with every item. It is never fitted, so it may have any number of them."""
    model = _ScreeningModel.__new__(_ScreeningModel)
    model._read_input(source, options | {"items": items})
    spec = replace(model.spec, title="LatentClassRR")
    return LatentClassRR.from_state(**model.get_state() | {"spec": spec})


class _ScreeningModel(LatentClassRR):
    """Reads any number of items, and builds no likelihood of them."""

    def _check_spec(self, spec: ModelSpec) -> None:
        super()._check_spec(spec.remove_component("items"))
        spec.get_component("items").check_spec(spec)


def _tabulate_estimates(
    model: LatentClassRR, component: ItemComponent, fits: list[Association]
) -> pd.DataFrame:
    """Tabulate the estimates of the null and full models, with a row per item."""
    trait = model.spec.trait_parameters
    blocks: list[list[dict[str, float]]] = []
    for item, (_, null, joint) in zip(component.items, fits, strict=True):
        nulls = {f"{n}_null": v for n, v in zip(trait.names, trait.matrix @ null, strict=True)}
        row = [nulls, dict(zip(trait.names, trait.matrix @ joint.sum(axis=0), strict=True))]
        columns = [item.proportions, *condition_on_truth(joint).T]
        for truth, probabilities in zip((None, *component.truths), columns, strict=True):
            names = [format_probability_name(level, truth) for level in item.levels]
            row.append(dict(zip(names, probabilities, strict=True)))
        blocks.append(row)
    return pd.concat([pd.DataFrame(list(block)) for block in zip(*blocks, strict=True)], axis=1)
