"""Designs with more than two answers or more than two truths."""

import itertools
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from rrmodels import limits
from rrmodels.designs.design import Design, format_name
from rrmodels.designs.labels import convert_to_bits
from rrmodels.designs.proportions import order_by_label
from rrmodels.designs.sizes import count_values
from rrmodels.validation import (
    check_choice,
    check_total,
    describe_value,
    read_integer,
    read_number,
    read_probabilities,
    read_probability,
)


def _read_categories(categories: Any, name: str = "categories") -> list[Any]:
    if isinstance(categories, numbers.Real):
        count = read_integer(name, categories, 2)
        limits.check_limit(count, limits.MAX_TRUTHS, "truths")
        categories = range(count)
    limits.check_limit(len(categories), limits.MAX_TRUTHS, "truths")
    return list(categories)


def _describe_categories(labels: Sequence[Any]) -> list[str]:
    """Return the meanings of answers that report one of the truths `labels`."""
    if convert_to_bits(labels) == [0, 1]:
        return ["no", "yes"]
    return [f"reports category {label}" for label in labels]


def _read_deck(name: str, cards: Sequence[float]) -> Any:
    """Validate the probabilities of the cards 1, 2, ..., passed in order or keyed by card."""
    limits.check_limit(count_values(cards), limits.MAX_ANSWERS, f"entries in {name}")
    is_numbered = isinstance(cards, pd.Series) and cards.index.tolist() != list(range(len(cards)))
    if is_numbered or isinstance(cards, Mapping):
        cards = order_by_label(name, cards, range(1, len(cards) + 1))
    deck = read_probabilities(name, cards)
    check_total(name, deck)
    return deck


def direct(*, categories: int | Sequence[Hashable] = 2, ordered: bool = False) -> Design:
    """Ask directly: the answer is the truth.

    Parameters
    ----------
    categories : int or sequence
        The labels, or their number for 0, 1, ... Of two, the second is the trait.
    ordered : bool
        Whether the categories are ordered.

    Returns
    -------
    Design
    """
    labels = _read_categories(categories)
    return Design(
        np.eye(len(labels)),
        labels,
        labels,
        ordered,
        name="Direct question",
        meanings=_describe_categories(labels),
    )


def kuk(*, p_trait: float, p_other: float, draws: int) -> Design:
    """Kuk's design: report the number of red cards drawn from the deck of the respondent's group.

    Parameters
    ----------
    p_trait, p_other : float
        The proportion of red cards in the carriers' deck and in the non-carriers' deck.
    draws : int
        The number of draws, with replacement. The answers are 0 to `draws`.

    Returns
    -------
    Design
    """
    probabilities = [read_probability("p_other", p_other), read_probability("p_trait", p_trait)]
    draws = read_integer("draws", draws)
    limits.check_limit(draws + 1, limits.MAX_ANSWERS, "answers")
    matrix = stats.binom.pmf(np.arange(draws + 1)[:, None], draws, probabilities)
    name = format_name("Kuk", p_trait=p_trait, p_other=p_other, draws=draws)
    meanings = [f"{count} red card{'s' * (count != 1)}" for count in range(draws + 1)]
    return Design(matrix, name=name, meanings=meanings)


def christofides(*, cards: Sequence[float]) -> Design:
    """Christofides' design: non-carriers report their card k, and carriers M + 1 - k.

    Parameters
    ----------
    cards : sequence of float, or dict or Series by card
        The probabilities of the cards 1 to M, which are also the answers.

    Returns
    -------
    Design
    """
    deck = _read_deck("cards", cards)
    name = format_name("Christofides", cards=deck)
    answers = range(1, len(deck) + 1)
    meanings = [f"card {card}, or a carrier's card {len(deck) + 1 - card}" for card in answers]
    return Design(np.column_stack([deck, deck[::-1]]), answers, name=name, meanings=meanings)


def forced_category(
    *, p_truth: float, p_forced: Sequence[float] | Mapping[Hashable, float], ordered: bool = False
) -> Design:
    """Design in which a device asks for the truth or forces one of several answers.

    Parameters
    ----------
    p_truth : float
        The probability of the instruction to answer truthfully.
    p_forced : sequence, dict or Series of float
        The unconditional probability of each forced answer, for the categories 0, 1, ...
        or by label. With `p_truth` they sum to 1. Numbers are sorted, and other labels keep their
        order. Of two, the second is the trait.
    ordered : bool
        Whether the categories are ordered.

    Returns
    -------
    Design
    """
    limits.check_limit(count_values(p_forced), limits.MAX_TRUTHS, "truths")
    by_label = dict(p_forced.items()) if isinstance(p_forced, Mapping | pd.Series) else {}
    if all(isinstance(label, numbers.Real) for label in by_label):
        by_label = dict(sorted(by_label.items()))
    forced = read_probabilities("p_forced", list(by_label.values()) if by_label else p_forced)
    labels = _read_categories(list(by_label) if by_label else len(forced))
    check_total("p_truth and p_forced", [read_probability("p_truth", p_truth), *forced])
    matrix = forced[:, None] + float(p_truth) * np.eye(len(forced))
    name = format_name("Forced category", p_truth=p_truth, p_forced=forced)
    return Design(matrix, labels, labels, ordered, name=name, meanings=_describe_categories(labels))


def local_privacy(
    *, epsilon: float, categories: int | Sequence[Hashable], ordered: bool = False
) -> Design:
    """Generalized randomized response, with local differential privacy `epsilon`.

    Parameters
    ----------
    epsilon : float
        The truth is ``exp(epsilon)`` times as likely to be reported as any one other category.
    categories : int or sequence
        The labels, or their number for 0, 1, ... Of two, the second is the trait.
    ordered : bool
        Whether the categories are ordered.

    Returns
    -------
    Design
    """
    if read_number("epsilon", epsilon) <= 0:
        raise ValueError(f"epsilon must be positive, got {epsilon}.")
    labels = _read_categories(categories)
    odds = np.where(np.eye(len(labels)), 1, np.exp(-epsilon))
    name = format_name("Local privacy", epsilon=epsilon)
    meanings = _describe_categories(labels)
    return Design(odds / odds.sum(axis=0), labels, labels, ordered, name=name, meanings=meanings)


def multilevel(*, cards: Sequence[float], n_levels: int, n_direct: int = 1) -> Design:
    """Multilevel design for an ordered trait: report the distance between a code and a card.

    With levels 0 to m and cards 1 to L, the top level's code is 0 and level l's is L + m - l.

    Parameters
    ----------
    cards : sequence of float, or dict or Series by card
        The probabilities of the cards 1 to L.
    n_levels : int
        The number of levels, m + 1.
    n_direct : int
        The number of lowest levels asked directly: 0, 1 or 2 for one, two or three stages.
        Level 0 then answers 0, and level 1 answers -1, since the cards take the positive answers.

    Returns
    -------
    Design
    """
    deck = _read_deck("cards", cards)
    levels = _read_categories(read_integer("n_levels", n_levels, 2), "n_levels")
    check_choice("n_direct", n_direct, (0, 1, 2))
    if len(levels) - n_direct < 2:
        raise ValueError(
            f"n_levels={n_levels} with n_direct={n_direct} masks nothing: at least 2 levels must "
            "use the cards."
        )
    top_level = levels[-1]
    answers = [*range(0, -n_direct, -1), *range(1, len(deck) + top_level - n_direct)]
    limits.check_limit(len(answers), limits.MAX_ANSWERS, "answers")
    matrix = np.zeros((len(answers), len(levels)))
    matrix[:n_direct, :n_direct] = np.eye(n_direct)
    for level in levels[n_direct:]:
        code = 0 if level == top_level else len(deck) + top_level - level
        for card, probability in enumerate(deck, start=1):
            matrix[answers.index(abs(code - card)), level] += probability
    name = format_name("Multilevel", cards=deck, n_direct=n_direct)
    meanings = [f"level {level}, asked directly" for level in range(n_direct)]
    meanings += [f"code and card differ by {distance}" for distance in answers[n_direct:]]
    return Design(matrix, answers, levels, ordered=True, name=name, meanings=meanings)


def combination(*, p: Sequence[float], questionnaire: str = "main") -> Design:
    """One questionnaire of the combination design, for a sensitive X and an innocuous Y.

    The truths are the pairs (X, Y) in the order (0, 0), (1, 0), (1, 1), (0, 1).

    Parameters
    ----------
    p : three floats
        The probabilities of the answers to the innocuous three-way question.
    questionnaire : {"main", "supplement"}
        The main questionnaire has the blocks 1 to 4. The supplement asks for Y alone, has the
        blocks 5 and 6, and is identified only together with the main one.

    Returns
    -------
    Design
    """
    check_choice("questionnaire", questionnaire, ("main", "supplement"))
    probabilities = _read_deck("p", p)
    if len(probabilities) != 3:
        raise ValueError(
            f"p must contain 3 probabilities, got {len(probabilities)}: {describe_value(p)}."
        )
    truths = [(0, 0), (1, 0), (1, 1), (0, 1)]
    if questionnaire == "supplement":
        return Design(
            [[1, 1, 0, 0], [0, 0, 1, 1]],
            [5, 6],
            truths,
            name="Y alone",
            partial=True,
            meanings=["Y = 0", "Y = 1"],
        )
    matrix = np.eye(4)
    matrix[:3, 0] = probabilities
    name = format_name("Combination", p=probabilities)
    meanings = (
        ["X = 0, Y = 0 and innocuous answer 1"]
        + [
            f"X = {x}, Y = {y}, or X = 0, Y = 0 and innocuous answer {block}"
            for block, (x, y) in enumerate(truths[1:3], start=2)
        ]
        + ["X = 0, Y = 1"]
    )
    # With p[0] = 0, the four cells are identified only together with the supplement.
    return Design(
        matrix,
        [1, 2, 3, 4],
        truths,
        name=name,
        partial=bool(probabilities[0] == 0),
        meanings=meanings,
    )


def product(first: Design, second: Design) -> Design:
    """Join two items that are masked independently.

    Answers and truths are pairs. In a formula, name both answers: ``"y1 + y2 ~ age"``.

    Parameters
    ----------
    first, second : Design
        The designs of the two items.

    Returns
    -------
    Design
    """
    if not (isinstance(first, Design) and isinstance(second, Design)):
        raise TypeError(
            f"first and second must be Design objects, got {describe_value(first)} and "
            f"{describe_value(second)}."
        )
    limits.check_limit(len(first.answers) * len(second.answers), limits.MAX_ANSWERS, "answers")
    limits.check_limit(len(first.truths) * len(second.truths), limits.MAX_TRUTHS, "truths")
    meanings = [design.meanings or [""] * len(design.answers) for design in (first, second)]
    return Design(
        np.kron(first.matrix, second.matrix),
        list(itertools.product(first.answers, second.answers)),
        list(itertools.product(first.truths, second.truths)),
        name=f"{first.name} by {second.name}",
        partial=first.partial or second.partial,
        meanings=list(itertools.product(*meanings)),
    )
