"""Simulated surveys. Each dataset describes its source in ``attrs["description"]``."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from rrmodels import designs, limits
from rrmodels.datasets.published import attach_description
from rrmodels.designs import Design
from rrmodels.designs.design import draw_categories
from rrmodels.designs.sizes import check_simulated_rows
from rrmodels.validation import (
    Seed,
    check_choice,
    check_total,
    describe_value,
    format_values,
    make_generator,
    read_integer,
    read_probabilities,
)


def simulate_survey(n: int = 2000, *, design: Design | None = None, rng: Seed = 0) -> pd.DataFrame:
    """Simulate a survey with a binary trait and a few ordinary covariates.

    The log odds of the trait are ``-0.4 - 0.03 (age - 40) - 0.6 female``, plus 0.5 in the south.

    Parameters
    ----------
    n : int
        The number of respondents.
    design : Design, optional
        By default forced response with the probabilities 2/3, 1/6 and 1/6.
    rng : int or numpy.random.Generator
        The seed or random number generator.

    Returns
    -------
    DataFrame
        The masked ``answer``, ``age``, ``female``, ``region``, and the ``truth`` that a real
        survey would not have.
    """
    n, generator = read_integer("n", n), make_generator(rng)
    check_simulated_rows(n)
    design = design or designs.forced_response(p_truth=2 / 3, p_yes=1 / 6, p_no=1 / 6)
    if len(design.truths) != 2:
        raise ValueError(
            f"design must have a binary trait, but has the truths {format_values(design.truths)}."
        )
    age, female = generator.integers(18, 76, n), generator.integers(0, 2, n)
    region = pd.array(["east", "north", "south"], dtype=str).take(generator.choice(3, n))
    p_trait = special.expit(-0.4 - 0.03 * (age - 40) - 0.6 * female + 0.5 * (region == "south"))
    truth = np.array(design.truths)[(generator.random(n) < p_trait).astype(int)]
    answer = design.simulate(truth, generator)
    frame = pd.DataFrame(
        {"answer": answer, "age": age, "female": female, "region": region, "truth": truth}
    )
    return attach_description(frame, f"Simulated answers under {design.name}.")


def simulate_income(n: int = 1000, *, scenario: int = 1, rng: Seed = 0) -> pd.DataFrame:
    """Simulate the two-stage multilevel paper's survey, in which a covariate is often missing.

    The cutpoints are -0.2, 1 and 2, and the slopes towards higher levels 0.8 for x and log 2 for z.
    The cards are (0.2, 0.1, 0.2, 0.4, 0.1).

    Parameters
    ----------
    n : int
        The number of respondents.
    scenario : {1, 2}
        In scenario 1, whether x is missing depends on the answer too.
    rng : int or numpy.random.Generator
        The seed or random number generator.

    Returns
    -------
    DataFrame
        The masked answer ``d``, the incomplete ``x``, ``z``, the surrogate ``s`` of x, and the
        ``x_full`` and ``level`` that a real survey would not have.
    """
    check_choice("scenario", scenario, (1, 2))
    n, generator = read_integer("n", n), make_generator(rng)
    check_simulated_rows(n)
    x, z = (generator.random((2, n)) < [[0.45], [0.6]]).astype(int)
    s = (x + generator.normal(0, 0.5, n) >= 0.5).astype(int)
    level = np.searchsorted([-0.2, 1, 2], 0.8 * x + np.log(2) * z + generator.logistic(size=n))
    d = designs.multilevel(cards=(0.2, 0.1, 0.2, 0.4, 0.1), n_levels=4).simulate(level, generator)
    is_observed = generator.random(n) < special.expit(
        0.5 + 0.5 * (scenario == 1) * (d <= 3) - s + z
    )
    frame = pd.DataFrame(
        {"d": d, "x": np.where(is_observed, x, np.nan), "z": z, "s": s, "x_full": x, "level": level}
    )
    return attach_description(frame, f"Simulated two-stage multilevel survey, scenario {scenario}.")


def simulate_latent_class(
    n: int = 2765, *, n_noise: int = 0, unrelated: bool = False, rng: Seed = 0
) -> pd.DataFrame:
    """Simulate the latent class paper's survey, from the estimates in its Table 3.

    The prevalence is 0.2201, and the design is Warner's with p = 0.6082.

    Parameters
    ----------
    n : int
        The number of respondents.
    n_noise : int
        The number of additional binary items, independent of all other variables.
    unrelated : bool
        Whether the items depend on a class independent of the trait, whose prevalence is then 0.05.
    rng : int or numpy.random.Generator
        The seed or random number generator.

    Returns
    -------
    DataFrame
        The masked answer ``y``, the binary items ``k1``, ``k2``, ..., and the ``truth`` that a
        real survey would not have.
    """
    n, generator = read_integer("n", n), make_generator(rng)
    check_simulated_rows(n)
    probabilities = np.array([[0.0594, 0.1602, 0.0145, 0.0052], [0.9068, 0.8668, 0.1966, 0.1361]])
    n_noise = read_integer("n_noise", n_noise, 0)
    item_count = probabilities.shape[1] + n_noise
    limits.check_limit(item_count, limits.MAX_SIMULATED_ITEMS, "simulated items")
    limits.check_limit(n * item_count, limits.MAX_SIMULATED_ENTRIES, "simulated item answers")
    probabilities = np.hstack([probabilities, np.full((2, n_noise), 0.3)])
    group = (generator.random(n) < 0.2201).astype(int)
    truth = (generator.random(n) < 0.05).astype(int) if unrelated else group
    items = (generator.random((n, probabilities.shape[1])) < probabilities[group]).astype(int)
    columns = {f"k{j}": item for j, item in enumerate(items.T, start=1)}
    frame = pd.DataFrame(
        {"y": designs.warner(p=0.6082).simulate(truth, generator), **columns, "truth": truth}
    )
    return attach_description(
        frame, "Simulated latent class survey under Warner's design with p=0.6082."
    )


def simulate_combination(
    n_main: int = 650,
    n_supplement: int = 100,
    *,
    cells: Sequence[float] = (0.24, 0.25, 0.35, 0.16),
    p: Sequence[float] = (1 / 3, 1 / 3, 1 / 3),
    rng: Seed = 0,
) -> pd.DataFrame:
    """Simulate a combination questionnaire.

    Parameters
    ----------
    n_main, n_supplement : int
        The number of respondents to each questionnaire.
    cells : four floats
        The probabilities of (X, Y) = (0, 0), (1, 0), (1, 1) and (0, 1).
    p : three floats
        The probabilities of the answers to the innocuous question.
    rng : int or numpy.random.Generator
        The seed or random number generator.

    Returns
    -------
    DataFrame
        Each respondent's ``block``, from 1 to 6.
    """
    probabilities, generator = read_probabilities("cells", cells), make_generator(rng)
    check_total("cells", probabilities)
    if len(probabilities) != 4:
        raise ValueError(f"cells must contain 4 probabilities, got {describe_value(cells)}.")
    sizes = {
        "main": read_integer("n_main", n_main),
        "supplement": read_integer("n_supplement", n_supplement, 0),
    }
    check_simulated_rows(sum(sizes.values()))
    blocks = []
    for questionnaire, size in sizes.items():
        design = designs.combination(p=p, questionnaire=questionnaire)
        blocks.append(
            np.array(design.answers)[
                draw_categories(design.matrix @ probabilities, generator, size)
            ]
        )
    return attach_description(
        pd.DataFrame({"block": np.concatenate(blocks)}), "Simulated combination questionnaire."
    )
