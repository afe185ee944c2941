"""Designs with a binary trait and a binary answer."""

from collections.abc import Hashable

from rrmodels.designs.design import Design, format_name
from rrmodels.validation import check_total, describe_value, read_probability

_NO_YES = ("no", "yes")


def _make_binary_design(
    name: str,
    p_yes_without: float,
    p_yes_with: float,
    meanings: tuple[str, str] = _NO_YES,
    **settings: float,
) -> Design:
    matrix = [[1 - p_yes_without, 1 - p_yes_with], [p_yes_without, p_yes_with]]
    return Design(matrix, name=format_name(name, **settings), meanings=meanings)


def warner(*, p: float) -> Design:
    """Warner's design: answer either "I have the trait" or its opposite.

    Parameters
    ----------
    p : float
        The probability of drawing "I have the trait". Any value but 0.5.

    Returns
    -------
    Design
    """
    p = read_probability("p", p)
    meanings = ("no to the statement drawn", "yes to the statement drawn")
    return _make_binary_design("Warner", 1 - p, p, meanings, p=p)


def crosswise(*, p: float) -> Design:
    """Crosswise design: answer 1 if both or neither of two statements hold.

    Parameters
    ----------
    p : float
        The probability that the innocuous statement holds. Any value but 0.5.

    Returns
    -------
    Design
    """
    p = read_probability("p", p)
    meanings = ("exactly one statement is true", "both or neither is true")
    return _make_binary_design("Crosswise", 1 - p, p, meanings, p=p)


def extended_crosswise(
    *, p: float, arms: tuple[Hashable, Hashable] = (1, 2)
) -> dict[Hashable, Design]:
    """Two crosswise arms, with probabilities p and 1 - p, which allow a goodness-of-fit test.

    Parameters
    ----------
    p : float
        The probability that the innocuous statement holds in the first arm.
    arms : pair of labels
        The values that the ``arm`` column takes in the first and the second arm.

    Returns
    -------
    dict
        A design per arm, for the ``design`` argument of a model.
    """
    if len(arms) != 2 or len(set(arms)) != 2:
        raise ValueError(f"arms must be two distinct labels, got {describe_value(arms)}.")
    return {arms[0]: crosswise(p=p), arms[1]: crosswise(p=1 - p)}


def triangular(*, p: float) -> Design:
    """Triangular design: answer 1 if either of two statements holds.

    Parameters
    ----------
    p : float
        The probability that the innocuous statement holds.

    Returns
    -------
    Design
    """
    p = read_probability("p", p)
    meanings = ("neither statement is true", "at least one statement is true")
    return _make_binary_design("Triangular", p, 1, meanings, p=p)


def forced_response(*, p_truth: float, p_yes: float, p_no: float) -> Design:
    """Design in which a randomizing device selects a truthful answer, a forced yes or a forced no.

    Parameters
    ----------
    p_truth, p_yes, p_no : float
        The unconditional probabilities of the three instructions. They sum to 1.

    Returns
    -------
    Design
    """
    arguments = {"p_truth": p_truth, "p_yes": p_yes, "p_no": p_no}
    probabilities = {name: read_probability(name, value) for name, value in arguments.items()}
    check_total("p_truth, p_yes and p_no", probabilities.values())
    yes_rate = probabilities["p_yes"] / sum(probabilities.values())
    no_rate = probabilities["p_no"] / sum(probabilities.values())
    return _make_binary_design("Forced response", yes_rate, 1 - no_rate, _NO_YES, **probabilities)


def unrelated_question(*, p: float, p_innocuous: float) -> Design:
    """Unrelated question (or parallel) design: answer the sensitive or an innocuous question.

    Parameters
    ----------
    p : float
        The probability of drawing the sensitive question.
    p_innocuous : float
        The known probability of yes to the innocuous question.

    Returns
    -------
    Design
    """
    p, rate = read_probability("p", p), read_probability("p_innocuous", p_innocuous)
    forced_yes = (1 - p) * rate
    return _make_binary_design(
        "Unrelated question", forced_yes, p + forced_yes, p=p, p_innocuous=rate
    )


def mangat(*, p: float) -> Design:
    """Mangat's (also Devore's) design: carriers say yes, and the others use Warner's device.

    Parameters
    ----------
    p : float
        The probability that a non-carrier says no.

    Returns
    -------
    Design
    """
    p = read_probability("p", p)
    return _make_binary_design("Mangat", 1 - p, 1, p=p)


def mangat_singh(*, t: float, p: float) -> Design:
    """Mangat and Singh's design: answer directly or through Warner's device.

    Parameters
    ----------
    t : float
        The probability of answering directly.
    p : float
        The probability of drawing "I have the trait" in Warner's device.

    Returns
    -------
    Design
    """
    t, p = read_probability("t", t), read_probability("p", p)
    return _make_binary_design("Mangat-Singh", (1 - t) * (1 - p), t + (1 - t) * p, t=t, p=p)


def misclassified(*, sensitivity: float, specificity: float) -> Design:
    """Any binary design, specified by its sensitivity and specificity.

    Parameters
    ----------
    sensitivity : float
        The probability that a carrier answers 1.
    specificity : float
        The probability that a non-carrier answers 0.

    Returns
    -------
    Design
    """
    sensitivity = read_probability("sensitivity", sensitivity)
    specificity = read_probability("specificity", specificity)
    meanings = ("classified as a non-carrier", "classified as a carrier")
    return _make_binary_design(
        "Misclassified",
        1 - specificity,
        sensitivity,
        meanings,
        sensitivity=sensitivity,
        specificity=specificity,
    )
