"""Diagnostic messages for the status of a fit."""

from collections.abc import Sequence

from rrmodels.exceptions import BoundaryWarning, ConvergenceWarning, RRWarning

_REMEDY = "Use fewer terms, or fit(penalty='normal')."


def describe_status(
    status: str, diverged: Sequence[str], on_bound: Sequence[str], has_bound: bool
) -> tuple[str, type[RRWarning]]:
    """Return the message and the warning class for any `status` but "converged"."""
    text = {
        "boundary": "",
        "diverged": (
            f"The likelihood has no finite maximum: {', '.join(diverged)} diverged, because a "
            "fitted probability is 0% or 100% for some respondents. A diverged coefficient has no "
            f"standard error, and a profile likelihood interval. {_REMEDY} "
        ),
        "local": (
            "This is only a local maximum: the likelihood is higher where the coefficients are "
            f"infinite, so the data hold little information on them. {_REMEDY} "
        ),
        "maxiter": "The fit stopped at maxiter before it converged. Do not use these estimates. ",
    }[status]
    if on_bound and status != "maxiter":
        text += (
            f"The maximum lies on a bound, for {', '.join(on_bound)}. Such a parameter has no "
            "standard error and a profile likelihood interval, and the other errors hold it fixed."
        )
    elif has_bound and status != "maxiter":
        text += "Two cutpoints coincide, so a level is estimated as empty. The errors hold it so."
    if status == "boundary" and diverged:
        text += f" The answers do not determine {', '.join(diverged)}."
    return text.strip(), BoundaryWarning if status == "boundary" else ConvergenceWarning
