import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from rrmodels.likelihood.category_models import BinaryModel, SimplexModel
from rrmodels.likelihood.cells import Cells
from rrmodels.likelihood.links import LINKS
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.solvers.multistart import maximize, run_first_stage
from rrmodels.solvers.newton import BOUNDARY, CONVERGED, DIVERGED, LOCAL, MAXITER
from rrmodels.solvers.options import METHODS, SolverOptions

WARNER = np.array([[[0.8, 0.2], [0.2, 0.8]]])
STARTS = np.array([[0.0, 0.0], [0.5, -0.5]])
# The closed form for 35% and 60% of yes answers at x = -1 and x = 1.
EXPECTED = np.array([[0.5, 0.5], [-0.5, 0.5]]) @ special.logit([0.15 / 0.6, 0.4 / 0.6])

each_method = pytest.mark.parametrize("method", METHODS)


def make_regression(counts=(130, 70, 80, 120)):
    exog, answer = np.array([[1.0, -1], [1, -1], [1, 1], [1, 1]]), np.array([[0, 1, 0, 1]])
    cells = Cells(exog, WARNER, 0 * answer, answer)
    return Likelihood(BinaryModel(LINKS["logit"], 2), cells, np.array([counts], dtype=float))


@each_method
@pytest.mark.parametrize("tol", [None, 1e-15, 1e-2, 10])
def test_solution_and_status_do_not_depend_on_method_or_tol(method, tol):
    options = SolverOptions(method, tol=tol)
    best = maximize(make_regression(), STARTS[:1], options).best
    assert best.status[0] == CONVERGED
    assert_allclose(best.params[0], EXPECTED, atol=1e-8)
    assert (
        maximize(make_regression((170, 30, 80, 120)), STARTS[:1], options).best.status == DIVERGED
    )


@each_method
@pytest.mark.parametrize(("yes", "expected", "status"), [(35, 0.25, CONVERGED), (15, 0, BOUNDARY)])
def test_prevalence_matches_the_closed_form(method, yes, expected, status):
    cells = Cells(np.empty((2, 0)), WARNER, np.array([[0, 0]]), np.array([[0, 1]]))
    likelihood = Likelihood(SimplexModel(2), cells, np.array([[100.0 - yes, yes]]))
    best = maximize(likelihood, np.array([[0.5, 0.5]]), SolverOptions(method)).best
    assert best.status[0] == status
    assert_allclose(best.params[0, 1], expected, atol=1e-9)


@each_method
def test_first_stage_converges_and_reports_only_the_first_start(method):
    history, expected = [], []
    options = SolverOptions(method, callback=history.append)
    params, iterations, is_done = run_first_stage(make_regression(), STARTS, options)
    assert is_done.all()
    assert_allclose(params, [EXPECTED] * 2, atol=1e-3)
    maximize(make_regression(), STARTS[:1], SolverOptions(method, callback=expected.append))
    assert_allclose(history, expected, atol=1e-8)
    assert_allclose(history[-1], EXPECTED, atol=1e-3)
    # Nelder-Mead counts its initial simplex, and basin hopping reports its initial minimum.
    assert abs(len(history) - iterations[0]) <= (method in ("nm", "basinhopping"))


@pytest.mark.parametrize("method", ["newton", "em", "bfgs", "nm", "lbfgs", "cg", "ncg"])
def test_loose_tol_takes_fewer_iterations(method):
    loose, tight = (
        maximize(make_regression(), STARTS[:1], SolverOptions(method, tol=tol)).iterations
        for tol in (1e-2, 1e-12)
    )
    assert loose < tight


@each_method
@pytest.mark.parametrize("maxiter", [0, 1])
def test_maxiter_stops_the_search(method, maxiter):
    search = maximize(make_regression(), STARTS[1:], SolverOptions(method, maxiter))
    assert (search.best.status[0], search.iterations) == (MAXITER, maxiter)


def test_line_search_overshoot_is_not_reported_as_divergence():
    for seed in range(0, 60, 2):
        rng = np.random.default_rng(seed)
        left, right = rng.integers(42, 158, 2)
        likelihood = make_regression((200 - left, left, 200 - right, right))
        search = maximize(likelihood, rng.normal(size=(1, 2)), SolverOptions("powell"))
        assert search.best.status[0] == CONVERGED


def test_only_restarts_detect_a_higher_value_at_infinity():
    statuses = set()
    for seed in range(20):
        rng = np.random.default_rng(seed)
        exog = np.column_stack([np.ones(40), rng.normal(size=40)])
        answer = rng.integers(2, size=(1, 40))
        cells = Cells(exog, WARNER, 0 * answer, answer)
        likelihood = Likelihood(BinaryModel(LINKS["logit"], 2), cells, np.ones((1, 40)))
        options = SolverOptions(), SolverOptions(has_restarts=False)
        statuses.add(tuple(maximize(likelihood, STARTS[:1], o).best.status[0] for o in options))
    assert (LOCAL, CONVERGED) in statuses
    assert LOCAL not in {status for _, status in statuses}


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("method", "newtn", ValueError),
        ("maxiter", -1, ValueError),
        ("maxiter", 1.5, ValueError),
        ("tol", 0, ValueError),
        ("tol", np.nan, ValueError),
        ("tol", "1e-8", TypeError),
        ("callback", 3, TypeError),
        ("has_restarts", "no", TypeError),
    ],
)
def test_invalid_option_is_named(name, value, error):
    with pytest.raises(error, match=name):
        SolverOptions(**{name: value})
