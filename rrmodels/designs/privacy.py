"""Privacy measures of a design: local differential privacy and posterior probabilities."""

from typing import Any

import numpy as np
import pandas as pd

from rrmodels.designs.proportions import read_proportions
from rrmodels.validation import Array


def compute_likelihood_ratios(matrix: Array) -> Array:
    """Return min / max of each row of `matrix` (answers, truths): 1 for an uninformative answer."""
    row_max = matrix.max(axis=1)
    return np.divide(matrix.min(axis=1), row_max, out=np.ones(len(matrix)), where=row_max > 0)


def compute_posteriors(matrix: Array, proportions: Array) -> Array:
    """Return ``P(truth | answer)`` as (answers, truths), or NaN where ``P(answer)`` is 0."""
    joint = matrix * proportions
    totals = joint.sum(axis=1, keepdims=True)
    return joint / np.where(totals > 0, totals, np.nan)


class Privacy:
    """The privacy measures of a design. :meth:`rrmodels.Design.privacy` returns it.

    Attributes
    ----------
    epsilon : float
        The level of local differential privacy: no answer is more than ``exp(epsilon)`` times as
        likely under one truth as under another. It is infinite if an answer excludes a truth.
    epsilon_by_answer : Series
        The same for each answer.
    prevalence : Series
        The assumed proportion of each truth.
    posterior : DataFrame
        ``P(truth | answer)``, with a row per answer. It is NaN for an answer of probability 0.
    reveals : dict
        The answers that only one truth can produce, each with that truth.
    rules_out : dict
        The answers that some truths cannot produce, each with those truths.
    exposed : Series
        For each truth, the probability of an answer that reveals it.
    """

    def __init__(self, name: str, frame: pd.DataFrame, prevalence: Any = None) -> None:
        matrix, answers, truths = frame.to_numpy(), frame.index, frame.columns
        self._name, self._is_assumed = name, prevalence is not None
        proportions = np.full(len(truths), 1 / len(truths))
        if prevalence is not None:
            proportions = read_proportions("prevalence", prevalence, truths.tolist())
        with np.errstate(divide="ignore"):
            epsilons = np.abs(np.log(compute_likelihood_ratios(matrix)))
        self.epsilon = float(epsilons.max())
        self.epsilon_by_answer = pd.Series(epsilons, answers, name="epsilon")
        self.prevalence = pd.Series(proportions, truths, name="prevalence")
        self.posterior = pd.DataFrame(compute_posteriors(matrix, proportions), answers, truths)
        is_possible = matrix > 0
        supports = list(zip(answers.tolist(), is_possible, strict=True))
        self.reveals = {a: truths[mask].tolist()[0] for a, mask in supports if mask.sum() == 1}
        self.rules_out = {
            a: truths[~mask].tolist() for a, mask in supports if 0 < mask.sum() < len(mask)
        }
        self.exposed = pd.Series((is_possible.sum(axis=1) == 1) @ matrix, truths, name="exposed")

    def __repr__(self) -> str:
        proportions = ", ".join(f"{value:.4g}" for value in self.prevalence)
        prior = f"the proportions {proportions}" if self._is_assumed else "equal proportions"
        lines = [
            f"{self._name}: epsilon = {self.epsilon:.4g}",
            f"P(truth | answer), if the truths have {prior}:",
            *map(str.rstrip, self.posterior.round(4).to_string().splitlines()),
        ]
        for answer, truths in self.rules_out.items():
            if answer in self.reveals:
                lines.append(f"Answer {answer} reveals truth {self.reveals[answer]}.")
            else:
                lines.append(f"Answer {answer} excludes truth {', '.join(map(str, truths))}.")
        return "\n".join(lines if self.rules_out else [*lines, "No answer excludes a truth."])
