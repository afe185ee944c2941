"""The combinations of features that have no valid estimator or test, each with its reason.

This table generates the errors, a page of the manual, and a test.
"""

from collections.abc import Set
from typing import NamedTuple

from rrmodels.exceptions import NotAvailableError

#: How errors and the manual name each feature of a model, and each operation on it.
LABELS = {
    "anchor": "an anchor item",
    "covariates": "covariates",
    "groups": "a random intercept (groups=)",
    "items": "items=",
    "noncompliance": "noncompliance= or an unknown setting",
    "outcome": "outcome=",
    "override": "an overridden likelihood",
    "scrambled": "scrambled answers",
    "survey": "survey=",
    "unordered": "more than 2 unordered truths",
    "answer_gof": "gof() on counts of the answers",
    "bayes": "fit_bayes()",
    "cases": "bootstrap(method='cases')",
    "em": "method='em'",
    "estimands": "A prevalence, prediction, margin or odds ratio",
    "expected": "The expected information, and so score_test(),",
    "ipw": "fit_ipw()",
    "item_tests": "A test of the latent class model",
    "likelihood": "The log-likelihood",
    "mi": "fit_mi()",
    "new_posterior": "The posterior of new rows",
    "null_model": "The model without covariates",
    "parametric": "bootstrap(method='parametric')",
    "proportional_odds": "test_proportional_odds()",
    "row_likelihood": "loglikeobs()",
    "row_sandwich": "cov_type='HC0' or 'HC1'",
}


class Exclusion(NamedTuple):
    """A `feature`, the features and operations that it excludes, and the reason."""

    feature: str
    excluded: str
    reason: str


EXCLUSIONS = (
    Exclusion(
        "scrambled",
        "likelihood noncompliance items outcome groups parametric expected",
        "No distribution of the true values is assumed, so there is no likelihood. Use "
        "wald_test() to compare models, and cov_type='cluster' for groups.",
    ),
    Exclusion(
        "groups",
        "unordered",
        "Unordered truths have no single latent scale for the intercept to shift. If they have an "
        "order, build the design with ordered=True. If not, use cov_type='cluster'.",
    ),
    Exclusion(
        "groups",
        "row_likelihood row_sandwich cases answer_gof proportional_odds item_tests",
        "It takes the rows as independent, and the rows of a group are not. Use loglike(), "
        "cov_type='cluster', method='clusters' or compare_lr_test(), or fit without groups=.",
    ),
    Exclusion(
        "groups",
        "ipw mi",
        "A group's likelihood is not a sum over its rows, so row weights and row donors do not "
        "correct it. Fit without groups=, with cov_type='cluster'.",
    ),
    Exclusion(
        "groups",
        "em expected",
        "It needs a sum over all joint outcomes of a group, whose number is exponential in its "
        "size. Use method='newton' and the observed information.",
    ),
    Exclusion(
        "groups",
        "new_posterior",
        "It depends on all the answers of a row's group, so it exists only for the fitted rows. "
        "Call predict(which='posterior') without new data.",
    ),
    *(
        Exclusion(
            feature,
            excluded,
            "It sums over the masked answers alone, which ignores what else the model observes.",
        )
        for feature, excluded in [
            ("items", "expected"),
            ("outcome", "expected answer_gof"),
            ("anchor", "answer_gof"),
        ]
    ),
    Exclusion(
        "survey",
        "bayes",
        "A weighted pseudo-likelihood gives a posterior of the wrong width. Use fit(), and then "
        "bootstrap() for draws.",
    ),
    *(
        Exclusion(
            feature,
            "bayes",
            "Its Dirichlet prior covers only the truths' probabilities, and this model has other "
            "parameters. Use fit(penalty='normal') for a prior, or bootstrap() for draws.",
        )
        for feature in ("groups", "covariates", "noncompliance", "items", "outcome")
    ),
    Exclusion(
        "override",
        "em expected parametric mi bayes estimands null_model answer_gof proportional_odds",
        "It needs the model as a mixture over the truths, which the override replaces. Use "
        "derive() for functions of the parameters, and bootstrap(method='cases').",
    ),
)

_REASONS = {(row.feature, name): row.reason for row in EXCLUSIONS for name in row.excluded.split()}


def is_compatible(features: Set[str], operation: str) -> bool:
    """Return whether a model with `features` supports `operation`."""
    return not any((feature, operation) in _REASONS for feature in features)


def check_compatibility(features: Set[str], operation: str = "", detail: str = "") -> None:
    """Raise if `features` exclude each other or `operation`. `detail` is added to the message."""
    for (feature, name), reason in _REASONS.items():
        if feature in features and (name == operation or name in features):
            label = LABELS[name] if name == operation else f"A model with {LABELS[name]}"
            raise NotAvailableError(
                f"{label} is not available with {LABELS[feature]}. {reason}{detail}"
            )
