"""Misclassification matrices that map true categories to masked answers."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from rrmodels import limits, storage
from rrmodels.designs.labels import convert_to_bits
from rrmodels.designs.privacy import Privacy
from rrmodels.designs.proportions import order_by_label
from rrmodels.designs.sizes import check_simulated_rows, count_values
from rrmodels.exceptions import IdentificationError
from rrmodels.validation import (
    SUM_TOLERANCE,
    Array,
    Seed,
    describe_levels,
    describe_value,
    format_values,
    make_generator,
)


@storage.saved("design", "matrix answers truths ordered name partial meanings")
@dataclass(frozen=True, eq=False, repr=False, init=False)
class Design:
    """A questionnaire design: the conditional probability of each answer given each truth.

    Designs are immutable, and equal when their labels and probabilities are.

    Parameters
    ----------
    matrix : array_like, shape (n_answers, n_truths)
        ``matrix[answer, truth] = P(answer | truth)``, so each column sums to 1.
    answers, truths : sequence, optional
        Labels of the rows and columns: by default those of a DataFrame, or 0, 1, ... Of two truths,
        the second is the trait.
    ordered : bool
        Whether the truths are ordered. A regression is then cumulative, not multinomial.
    name : str
        The design's name in summaries.
    partial : bool
        Allow a design whose matrix lacks full column rank, for use as one arm among others.
    meanings : sequence or dict of str, optional
        What each answer means on the questionnaire, in the order of `answers` or by label.
        Summaries and errors print them. An answer that is a tuple may have a tuple, with a text
        for each item. Like `name`, they do not affect equality.

    Raises
    ------
    ValueError
        If an entry is outside [0, 1], a column does not sum to 1, or the truths list yes before no.
    rrmodels.exceptions.IdentificationError
        If different mixtures of truths give the same answers.

    Examples
    --------
    >>> import rrmodels as rr
    >>> print(rr.Design([[0.8, 0.0], [0.2, 1.0]], name="Mangat"))
    Mangat: P(answer | truth)
    truth     0    1
    answer
    0       0.8  0.0
    1       0.2  1.0
    """

    matrix: Array
    answers: tuple[Any, ...]
    truths: tuple[Any, ...]
    ordered: bool
    name: str
    partial: bool
    meanings: tuple[Any, ...] | None

    def __init__(
        self,
        matrix: Any,
        answers: Sequence[Hashable] | None = None,
        truths: Sequence[Hashable] | None = None,
        ordered: bool = False,
        *,
        name: str = "Custom design",
        partial: bool = False,
        meanings: Sequence[Any] | Mapping[Any, Any] | None = None,
    ) -> None:
        if isinstance(matrix, pd.DataFrame):
            answers = matrix.index if answers is None else answers
            truths = matrix.columns if truths is None else truths
        probabilities = _read_matrix(matrix)
        vars(self).update(
            matrix=probabilities,
            answers=_read_labels("answers", answers, probabilities.shape[0]),
            truths=_read_labels("truths", truths, probabilities.shape[1]),
            ordered=bool(ordered),
            name=name,
            partial=partial,
        )
        vars(self).update(meanings=_read_meanings(meanings, self.answers))
        if convert_to_bits(self.truths) == [1, 0]:
            raise ValueError(
                f"Of two truths the second is the trait, so {format_values(self.truths)} would "
                f"estimate the prevalence of {self.truths[1]!r}. List {self.truths[1]!r} first."
            )
        if not partial and self.rank < len(self.truths):
            raise IdentificationError(
                f"{name} does not identify the truth: different mixtures of the truths "
                f"{format_values(self.truths)} give the same answers (the matrix has rank "
                f"{self.rank}, expected {len(self.truths)}). Choose answer probabilities that "
                "depend on the truth."
            )

    @property
    def rank(self) -> int:
        """The numerical rank of the matrix: the number of singular values above 1e-8."""
        return int((np.linalg.svd(self.matrix, compute_uv=False) > 1e-8).sum())

    def to_frame(self) -> pd.DataFrame:
        """Return the matrix with its labels.

        Returns
        -------
        DataFrame
            A row per answer and a column per truth.
        """
        return pd.DataFrame(
            self.matrix.copy(),
            index=make_label_index(self.answers, "answer"),
            columns=make_label_index(self.truths, "truth"),
        )

    def simulate(self, truth: Any, rng: Seed = None) -> Any:
        """Draw the answers of respondents who follow the design.

        Parameters
        ----------
        truth : array_like
            Each respondent's true category, by its label.
        rng : int or numpy.random.Generator, optional
            The seed or random number generator.

        Returns
        -------
        ndarray or Series
            The answers, with the index of `truth` if it is a Series.
        """
        check_simulated_rows(count_values(truth))
        codes, observed = pd.factorize(pd.Series(truth), use_na_sentinel=False)
        truth_index = {label: index for index, label in enumerate(self.truths)}
        if unknown := [label for label in observed if label not in truth_index]:
            raise ValueError(
                f"truth holds {describe_levels(unknown)}; the design's truths are "
                f"{format_values(self.truths)}."
            )
        uniform = make_generator(rng).random(len(codes))
        answer_indices = np.empty(len(codes), dtype=np.intp)
        # One truth at a time, so that memory does not grow with answers times respondents.
        for code, label in enumerate(observed):
            rows = np.flatnonzero(codes == code)
            thresholds = self.matrix[:-1, truth_index[label]].cumsum()
            answer_indices[rows] = thresholds.searchsorted(uniform[rows], side="right")
        answers = make_label_index(self.answers).to_numpy()[answer_indices]
        return pd.Series(answers, index=truth.index) if isinstance(truth, pd.Series) else answers

    def privacy(self, prevalence: Any = None) -> Privacy:
        """Compute the privacy measures of each answer.

        Parameters
        ----------
        prevalence : float, sequence or dict, optional
            The prevalence of a binary trait, or the proportion of each truth. Only the posterior
            depends on it. By default the truths are equally common.

        Returns
        -------
        rrmodels.designs.privacy.Privacy
            With ``epsilon``, ``posterior``, and the answers that reveal a truth in ``reveals``.

        Examples
        --------
        >>> import rrmodels as rr
        >>> rr.designs.triangular(p=0.25).privacy(prevalence=0.1)
        Triangular (p=0.25): epsilon = inf
        P(truth | answer), if the truths have the proportions 0.9, 0.1:
        truth        0       1
        answer
        0       1.0000  0.0000
        1       0.6923  0.3077
        Answer 0 reveals truth 0.
        """
        return Privacy(self.name, self.to_frame(), prevalence)

    def _make_key(self) -> tuple[Any, ...]:
        return self.answers, self.truths, self.ordered, (self.matrix.round(12) + 0.0).tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Design) and self._make_key() == other._make_key()

    def __hash__(self) -> int:
        return hash(self._make_key())

    def __repr__(self) -> str:
        lines = self.to_frame().round(4).to_string().splitlines()
        return "\n".join([f"{self.name}: P(answer | truth)", *map(str.rstrip, lines)])

    def __reduce__(self) -> tuple[Any, ...]:
        return storage.reduce(self)


def draw_categories(
    probabilities: Array, rng: np.random.Generator, size: int | None = None
) -> Array:
    """Sample a row index from each column of `probabilities`, once or `size` times."""
    uniform = rng.random(
        probabilities.shape[1:] if size is None else (size, *probabilities.shape[1:])
    )
    indices = np.zeros(uniform.shape, dtype=np.intp)
    for threshold in probabilities[:-1].cumsum(axis=0):
        indices += uniform >= threshold
    return indices


def make_label_index(labels: Sequence[Any], name: Any = None) -> pd.Index:
    """Make a flat index of `labels`, without converting tuples to a MultiIndex."""
    return pd.Index(list(labels), name=name, tupleize_cols=False)


def format_name(name: str, **settings: Any) -> str:
    """Format a design's `name` with its `settings`, as in ``Warner (p=0.7)``."""

    def to_text(value: Any) -> str:
        return f"({', '.join(map(to_text, value))})" if np.ndim(value) else f"{float(value):.4g}"

    return f"{name} ({', '.join(f'{key}={to_text(value)}' for key, value in settings.items())})"


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or min(shape) < 2:
        raise ValueError(
            f"matrix needs at least 2 answers (rows) and 2 truths (columns), got the shape {shape}."
        )
    limits.check_limit(shape[0], limits.MAX_ANSWERS, "answers")
    limits.check_limit(shape[1], limits.MAX_TRUTHS, "truths")


def _read_matrix(matrix: Any) -> Array:
    # The limits are checked before the copy.
    if hasattr(matrix, "shape"):
        _check_shape(matrix.shape)
    elif isinstance(matrix, Sequence):
        limits.check_limit(len(matrix), limits.MAX_ANSWERS, "answers")
        limits.check_limit(max(map(count_values, matrix), default=0), limits.MAX_TRUTHS, "truths")
    try:
        entries = np.array(matrix, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"matrix must be a 2-D numeric array, got {describe_value(matrix)}."
        ) from error
    _check_shape(entries.shape)
    # The tolerance allows for rounding errors in expressions such as 1 - 0.9 - 0.1.
    out_of_range = ~((entries >= -1e-12) & (entries <= 1 + 1e-12))
    if out_of_range.any():
        raise ValueError(
            f"matrix entries must be between 0 and 1, got {format_values(entries[out_of_range])}."
        )
    entries[entries < 1e-15] = 0
    sums = entries.sum(axis=0)
    if abs(sums - 1).max() > SUM_TOLERANCE:
        is_transposed = abs(entries.sum(axis=1) - 1).max() <= SUM_TOLERANCE
        hint = " Its rows do, so it looks transposed: pass matrix.T." if is_transposed else ""
        raise ValueError(
            "Each column of matrix[answer, truth] must sum to 1, but the sums are "
            f"{format_values(sums.round(6))}.{hint}"
        )
    if abs(sums - 1).max() > 1e-12:
        entries /= sums
    # A view of bytes cannot be made writable again.
    return np.frombuffer(entries.tobytes()).reshape(entries.shape)


def _read_labels(name: str, labels: Sequence[Hashable] | None, size: int) -> tuple[Any, ...]:
    if labels is None:
        return tuple(range(size))
    values = tuple(
        label.item() if isinstance(label, np.generic) else label
        for label in islice(labels, limits.MAX_ANSWERS + 1)
    )
    if len(values) != size or len(set(values)) != size:
        raise ValueError(f"{name} must be {size} distinct labels, got {format_values(values)}.")
    return values


def _read_meanings(meanings: Any, answers: tuple[Any, ...]) -> tuple[Any, ...] | None:
    if meanings is None:
        return None

    def is_valid(meaning: Any, answer: Any) -> bool:
        if isinstance(meaning, tuple) and isinstance(answer, tuple):
            return len(meaning) == len(answer) and all(map(is_valid, meaning, answer, strict=True))
        return isinstance(meaning, str)

    texts = tuple(order_by_label("meanings", meanings, answers))
    if not all(map(is_valid, texts, answers, strict=True)):
        raise TypeError(f"meanings must contain a str per answer, got {describe_value(meanings)}.")
    return texts
