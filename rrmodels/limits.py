"""Input size limits, which are checked before any large array is allocated."""

from rrmodels.exceptions import LimitError

#: Parameters in one model.
MAX_PARAMETERS = 1_000
#: True categories of one design.
MAX_TRUTHS = 100
#: Possible answers of one design.
MAX_ANSWERS = 1_000
#: Distinct designs, when probabilities vary by row.
MAX_DESIGNS = 100_000
#: Levels of one factor in a formula.
MAX_LEVELS = 500
#: Distinct covariate rows times columns of a design matrix.
MAX_MATRIX_ENTRIES = 50_000_000
#: Terms of one formula, before duplicates are removed.
MAX_TERMS = 2_000
#: Respondents times columns of one spline basis.
MAX_SPLINE_ENTRIES = 50_000_000
#: Respondents counted by ``freq_weights``, if the formula has a transform such as ``center``.
MAX_REPEATED = 20_000_000
#: Respondents times values per respondent, where a parametric bootstrap draws each of them.
MAX_EXPANDED_ENTRIES = 60_000_000
#: Groups times categories in one table of prevalences.
MAX_GROUPS = 6_000
#: The squared number of linear hypotheses or pairwise comparisons (enough for 119 levels);
#: also the entries of the table, or draws times values, that ``derive`` computes.
MAX_DERIVED_ENTRIES = 50_000_000
#: Bootstrap replicates times distinct rows.
MAX_REPLICATE_CELLS = 10_000_000_000
#: Stored draws times parameters, in a bootstrap or a posterior sample.
MAX_DRAW_ENTRIES = 50_000_000
#: Imputations of one fit.
MAX_IMPUTATIONS = 5_000
#: Imputations times incomplete respondents, or times the square of the number of parameters.
MAX_IMPUTED_ENTRIES = 30_000_000
#: Levels of one item in a latent class model or a screening.
MAX_ITEM_LEVELS = 20
#: Truths of a latent class model, whose fit tests every pairwise label swap.
MAX_CLASSES = 12
#: Starts of one latent class fit.
MAX_STARTS = 10_000
#: Lines or series of markers in one plot.
MAX_PLOT_SERIES = 40
#: Labelled rows in one plot.
MAX_PLOT_ROWS = 200
#: Respondents in one simulated survey, or in one call of a design's ``simulate``.
MAX_SIMULATED_ROWS = 20_000_000
#: Items in one simulated latent class survey.
MAX_SIMULATED_ITEMS = 10_000
#: Simulated respondents times items, or values that one Monte Carlo study stores.
MAX_SIMULATED_ENTRIES = 50_000_000
#: Replicates of one Monte Carlo study.
MAX_MONTE_CARLO_REPLICATES = 1_000_000
#: Cards in the deck of one scrambling variable.
MAX_SCRAMBLER_CARDS = 1_000_000
#: Assumed prevalences times sample sizes times truths of interest, in one plan.
MAX_PLAN_POINTS = 10_000_000
#: Assumed prevalences times arms times parameters times (answers + parameters), in one plan.
MAX_PLAN_ENTRIES = 20_000_000


def check_limit(size: float, limit: int, unit: str, advice: str = "") -> None:
    """Raise :class:`~rrmodels.exceptions.LimitError` if `size`, in `unit`, exceeds `limit`."""
    if size > limit:
        raise LimitError(f"{size:,.0f} {unit} exceeds the limit of {limit:,}. {advice}".strip())


#: Noncompliance rules plus unknown settings in one model. Each doubles the mixture's size.
MAX_MIXTURE_CLASSES = 6
