"""Published counts. Each dataset describes its source in ``attrs["description"]``."""

from importlib import resources
from typing import Any

import pandas as pd

_LATENT_PAPER = (
    "\"Prediction of a Sensitive Feature under Indirect Questioning via Warner's Randomized "
    'Response Technique and Latent Class Model"'
)


def attach_description(data: Any, description: str) -> Any:
    """Store `description` in ``data.attrs``, and return `data`."""
    data.attrs["description"] = description
    return data


def _make_counts(counts: dict[int, int], label: str, description: str) -> pd.Series:
    return attach_description(pd.Series(counts, name="count").rename_axis(label), description)


def feng_chia() -> pd.Series:
    """Return the real answer counts of the Feng Chia University online dating survey.

    The question, on one-night stands, was masked by Warner's design with p = 0.6082.

    Returns
    -------
    Series
        The count of each answer.
    """
    text = f"Real counts, Warner's design with p=0.6082, from {_LATENT_PAPER}."
    return _make_counts({0: 1557, 1: 1208}, "answer", text)


def feng_chia_items() -> pd.DataFrame:
    """Return the Feng Chia survey's 27 item-by-answer tables, as its published estimates imply.

    They are derived, not raw data, and are least exact for q52, q59 and q61 to q66.

    Returns
    -------
    DataFrame
        For each ``item`` and ``level``, the counts of the masked answers ``yes`` and ``no``.
    """
    with resources.files(__package__).joinpath("feng_chia_implied.csv").open() as file:
        return attach_description(
            pd.read_csv(file), f"Not raw data: implied by Table 1 of {_LATENT_PAPER}."
        )


def taiwan_income() -> pd.Series:
    """Return the real answer counts on income in the 2012 Taiwan Social Change Survey.

    The design is two-stage multilevel, with four levels and the cards (0.2, 0.1, 0.2, 0.4, 0.1).

    Returns
    -------
    Series
        The count of each answer.
    """
    text = (
        'Real counts, from "A Two-stage Multilevel Randomized Response Technique With Proportional '
        'Odds Models and Missing Covariates".'
    )
    return _make_counts(dict(enumerate([1057, 86, 265, 388, 301, 184, 189])), "answer", text)


def cervical_cancer() -> pd.Series:
    """Return Williamson and Haber's Atlanta cervical cancer study as a combination questionnaire.

    X is having had many partners and Y is being a case. The study asked directly; its counts are
    recast as if it had used the design with p = (1/3, 1/3, 1/3).

    Returns
    -------
    Series
        The counts of blocks 1 to 4 (the main questionnaire) and 5 and 6 (the supplement).
    """
    text = (
        "Williamson and Haber's real counts, recast as a combination questionnaire with p=1/3 each."
    )
    return _make_counts(dict(enumerate([55, 219, 276, 103, 43, 59], start=1)), "block", text)
