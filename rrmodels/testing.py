"""Checks for the author of a new design."""

import inspect
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from rrmodels.data.answers import match_labels
from rrmodels.data.arms import Arms
from rrmodels.designs.design import Design, draw_categories, make_label_index
from rrmodels.designs.proportions import order_by_label, read_proportions
from rrmodels.designs.sizes import check_simulated_rows
from rrmodels.models.model import RRModel
from rrmodels.planning.information import read_designs
from rrmodels.planning.precision import sample_size
from rrmodels.validation import (
    Array,
    Seed,
    describe_value,
    format_values,
    make_generator,
    read_integer,
)

__all__ = ["check_design"]

# The approximate probability that a correct design fails a check.
_ALPHA = 1e-6
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 50_000, 2_000_000


def check_design(
    design: Any,
    settings: Mapping[str, Any] | None = None,
    *,
    respond: Any = None,
    prevalence: Any = None,
    n: int | None = None,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Check a design, and recover a simulated truth with it.

    The design must identify the truth and agree with `respond`. Its model must recover simulated
    proportions, without covariates and in a regression on a binary one, and its result must be
    unchanged by pickling. A failed check raises, so a call is a test in any test runner.

    Parameters
    ----------
    design : Design, dict of Design, function or model class
        A design, one for each arm, a function that makes either, or a subclass of
        :class:`~rrmodels.RRModel` with ``make_design``.
    settings : dict, optional
        The keywords of the function or of ``make_design``.
    respond : callable or dict of callable, optional
        ``respond(truth, rng)`` follows the questionnaire's instructions, and returns the answers
        of an array of truths: for answers that are tuples, a column per item or a tuple per row.
        Arms have one each. Without it the answers are drawn from the matrix itself,
        so a matrix that misstates the instructions is not detected.
    prevalence : float, sequence or dict, optional
        The truth to simulate. By default, later truths are rarer.
    n : int, optional
        The number of simulated respondents. By default enough for a margin of 0.01, between
        50,000 and 2,000,000.
    rng : int or numpy.random.Generator, optional
        The seed or random number generator.

    Returns
    -------
    DataFrame
        The ``truth`` and the estimate table of each proportion that was recovered.

    Raises
    ------
    AssertionError
        If a check fails.
    ValueError
        If the design cannot be built, or does not identify the truth.

    Examples
    --------
    >>> import rrmodels as rr
    >>> def respond(truth, rng):
    ...     return truth | (rng.random(len(truth)) < 0.25)
    >>> table = rr.testing.check_design(rr.designs.triangular, {"p": 0.25}, respond=respond)
    """
    model, options, designs = _resolve_design(design, dict(settings or {}))
    arms, rng = read_designs(designs), make_generator(rng)
    decreasing = np.linspace(2, 1, len(arms.truths))
    proportions = decreasing / decreasing.sum()
    if prevalence is not None:
        proportions = read_proportions("prevalence", prevalence, arms.truths)
    if not proportions.all():
        raise ValueError(
            f"prevalence must be positive for every truth, got {describe_value(prevalence)}."
        )
    required_size = sample_size(
        designs, prevalence=dict(zip(arms.truths, proportions, strict=True)), margin=0.01
    )
    size = (
        int(np.clip(required_size, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
        if n is None
        else read_integer("n", n, 100)
    )
    check_simulated_rows(size)
    # The groups differ by a shift of the cumulative logits, which every regression can fit.
    cutpoints = special.logit(proportions.cumsum()[:-1]) + np.array([[0.25], [-0.25]])
    group_proportions = np.diff(special.expit(cutpoints), prepend=0, append=1)
    data = _simulate_counts(arms, respond, group_proportions, size, rng)
    options["freq_weights"] = data["n"]
    if arms.labels:
        options["arm"] = data["arm"]
    intercept_only = model(data["y"], **options).fit()
    regression = model.from_formula("y ~ x", data, **options).fit()
    table = pd.concat([intercept_only.prevalence(), regression.prevalence("x")], ignore_index=True)
    reported = slice(int(len(proportions) == 2), None)
    table.insert(
        0,
        "truth",
        np.vstack([group_proportions.mean(axis=0), group_proportions])[:, reported].ravel(),
    )
    table.index = pd.MultiIndex.from_product(
        [["all", "x = 0", "x = 1"], make_label_index(arms.truths[reported])],
        names=["group", "category"],
    )
    z_scores = (table["estimate"] - table["truth"]).abs() / table["std_err"]
    if not (z_scores < -special.ndtri(_ALPHA / len(table))).all():
        raise AssertionError(
            f"The fits did not recover the truth from {size:,} simulated respondents. If the "
            f"standard errors are large or NaN, the design is weakly identified.\n{table.round(4)}"
        )
    if not pickle.loads(pickle.dumps(regression)).predict().equals(regression.predict()):
        raise AssertionError("The result predicts differently after saving and loading.")
    return table


def _resolve_design(
    design: Any, settings: dict[str, Any]
) -> tuple[type[RRModel], dict[str, Any], Any]:
    """Return the model class, its keyword arguments, and the design that they specify."""
    if not callable(design):
        if settings:
            raise TypeError(
                f"settings={describe_value(settings)} requires a function or a model class."
            )
        return RRModel, {"design": design}, design
    is_model = isinstance(design, type) and issubclass(design, RRModel)
    if is_model and inspect.isfunction(inspect.getattr_static(design, "make_design")):
        raise AssertionError(f"{design.__name__}.make_design must be a @staticmethod.")
    factory = design.make_design if is_model else design
    first, second = factory(**settings), factory(**settings)
    if read_designs(first).designs != read_designs(second).designs:
        raise AssertionError(f"The same settings returned two designs:\n{first}\n{second}")
    return (design, settings, first) if is_model else (RRModel, {"design": first}, first)


def _simulate_counts(
    arms: Arms, respond: Any, group_proportions: Array, size: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the counts of the answers, by arm and by group."""
    procedures = [respond] * len(arms.designs)
    if arms.labels and respond is not None:
        procedures = order_by_label("respond", respond, arms.labels)
    rows = []
    for arm, design, procedure in zip(arms.labels or [None], arms.designs, procedures, strict=True):
        x = np.arange(max(size // len(procedures), 2)) % 2
        truth = draw_categories(group_proportions.T, rng, -(-len(x) // 2)).ravel()[: len(x)]
        answer = _draw_and_check_answers(design, procedure or design.simulate, truth, rng)
        counts = np.bincount(2 * answer + x, minlength=2 * len(design.answers))
        rows += [
            (arm, design.answers[index // 2], index % 2, n) for index, n in enumerate(counts) if n
        ]
    return pd.DataFrame(rows, columns=["arm", "y", "x", "n"])


def _draw_and_check_answers(
    design: Design, respond: Callable[..., Any], truth: Array, rng: np.random.Generator
) -> Array:
    """Return the answer indices from `respond`, after binomial tests against the matrix."""
    responses = respond(make_label_index(design.truths).to_numpy()[truth], rng)
    if not hasattr(responses, "__len__") or len(responses) != len(truth):
        raise AssertionError(f"respond must return an answer for each of {len(truth):,} truths.")
    if getattr(responses, "ndim", 1) == 2:
        # A column per item, as the model accepts its answers.
        columns = [column for _, column in pd.DataFrame(responses).items()]
        responses = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    codes, observed = pd.factorize(pd.Series(responses), use_na_sentinel=False)
    indices = match_labels(observed.tolist(), design.answers)
    if unknown := [label for label, index in zip(observed, indices, strict=True) if index is None]:
        raise AssertionError(
            f"respond returned {format_values(unknown, 5)}, but the answers of {design.name} are "
            f"{format_values(design.answers)}."
        )
    answer, matrix = np.array(indices)[codes], design.matrix
    counts = np.bincount(answer * matrix.shape[1] + truth, minlength=matrix.size)
    counts = counts.reshape(matrix.shape)
    totals, probabilities = counts.sum(axis=0), np.clip(matrix, 0, 1)
    tails = np.minimum(
        stats.binom.cdf(counts, totals, probabilities),
        stats.binom.sf(counts - 1, totals, probabilities),
    )
    if tails.min() < _ALPHA / matrix.size:
        a, t = np.unravel_index(tails.argmin(), matrix.shape)
        raise AssertionError(
            f"The matrix of {design.name} disagrees with respond: it has P(answer "
            f"{design.answers[a]!r} | truth {design.truths[t]!r}) = {matrix[a, t]:.4g}, but "
            f"{counts[a, t]:,} of {totals[t]:,} ({counts[a, t] / totals[t]:.4g}) gave that answer."
        )
    return answer
