"""The items of a latent class model: their parameters, starting values and maximization."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rrmodels import limits, storage
from rrmodels.components.items.likelihood import ItemModel
from rrmodels.components.items.reader import Item, read_items
from rrmodels.components.items.search import maximize_exchanged, maximize_from_starts
from rrmodels.components.items.weights import WeightNames, get_weight_names
from rrmodels.data.columns import Column
from rrmodels.data.rows import RowReader
from rrmodels.data.sample import Sample
from rrmodels.estimation.component import Component, ComponentBuilder, Maximizer, ModelInput
from rrmodels.estimation.parameters import Parameters, format_label
from rrmodels.likelihood.mixture import Likelihood
from rrmodels.solvers.multistart import LOGLIKE_TOLERANCE, SearchResult
from rrmodels.solvers.options import DEFAULT_OPTIONS, SolverOptions
from rrmodels.validation import Array, Seed, make_generator, read_integer

#: The number of starts by default, the paper's included.
N_STARTS = 10


def format_probability_name(level: Any, truth: Any = None, item: str | None = None) -> str:
    """Name the probability of a level, as in ``P(q45=2|truth=1)``."""
    event = format_label(level) if item is None else f"{item}={format_label(level)}"
    return f"P({event})" if truth is None else f"P({event}|truth={format_label(truth)})"


@storage.saved("items", "items truths codes weight_names")
@dataclass
class ItemComponent(Component):
    """The items of a latent class model.

    Attributes
    ----------
    items : list of Item
    truths : tuple
    codes : ndarray, shape (rows, items)
        Levels counted from 1, and 0 for missing.
    weight_names : dict
        The columns that weight new rows.
    n_starts, rng
        The keywords of :meth:`LatentClassRR.fit`.
    """

    keyword = "items"
    measures_truth = True
    fit_option_names = ("n_starts", "rng")

    items: list[Item]
    truths: tuple[Any, ...]
    codes: Array
    weight_names: WeightNames = field(default_factory=dict)
    n_starts: int = storage.transient(N_STARTS)
    rng: Seed = storage.transient(0)

    @classmethod
    def read(cls, model_input: ModelInput) -> ComponentBuilder:
        """Read the items, without requiring them."""
        columns = read_items(model_input.options["items"], model_input.source, model_input.rows)
        weight_names = get_weight_names(model_input.options, model_input.rows)

        def build(sample: Sample, indices: Array | slice) -> ItemComponent:
            limits.check_limit(len(sample.arms.truths), limits.MAX_CLASSES, "classes")
            pairs = (column.build(indices, sample.respondents.weights) for column in columns)
            items, codes = zip(*pairs, strict=True)
            return cls(list(items), sample.arms.truths, np.array(codes).T, weight_names)

        return build

    def check_spec(self, spec: Any) -> None:
        """Raise ValueError if an item is a relabelling of the masked answer."""
        sample, width = spec.sample, len(spec.sample.arms.answers)
        for item, codes in zip(self.items, self.codes.T, strict=True):
            if (n_levels := len(item.levels)) <= width:
                pairs = codes.astype(np.intp) * width + sample.answer
                occurs = np.bincount(pairs, None, (n_levels + 1) * width).reshape(-1, width)[1:] > 0
                if occurs.sum() == n_levels == occurs.any(axis=0).sum():
                    raise ValueError(f"The item {item.name} is the masked answer itself. Omit it.")

    @property
    def observed_names(self) -> list[str]:
        """The items' columns or expressions."""
        return [item.code or item.name for item in self.items]

    def get_observed_columns(self) -> list[Column]:
        """Return the codes of each item."""
        return [Column.from_complete("the items", codes) for codes in self.codes.T]

    def get_extras(self, row_count: int) -> dict[str, Array]:
        """Return the codes."""
        return {"items": self.codes}

    def build_measurement(self, sample: Sample) -> ItemModel:
        """Return the items' factor in the likelihood."""
        return ItemModel([len(item.levels) for item in self.items], len(self.truths))

    def build_parameters(self) -> Parameters:
        """Report every level's probability, but of a binary item only the second."""
        size = len(self.truths) * sum(len(item.levels) - 1 for item in self.items)
        limits.check_limit(size, limits.MAX_PARAMETERS, "parameters", "Use fewer items.")
        entries = [
            (format_probability_name(level, truth, item.name), len(item.levels) == 2 and j == 0)
            for item in self.items
            for j, level in enumerate(item.levels)
            for truth in self.truths
        ]
        hidden = np.array([is_hidden for _, is_hidden in entries])
        matrix = np.eye(len(entries))[~hidden]
        inverse = matrix.T.copy()
        inverse[hidden] = -inverse[np.flatnonzero(hidden) + len(self.truths)]
        names = [name for name, is_hidden in entries if not is_hidden]
        return Parameters(names, matrix, inverse, hidden.astype(float))

    def compute_start(self, sample: Sample) -> Array:
        """Start as the paper does, with the items unrelated to the truth."""
        return np.concatenate([item.proportions for item in self.items]).repeat(len(self.truths))

    def read_new(self, rows: RowReader) -> Callable[[], dict[str, Array]]:
        """Read the items, without requiring any."""
        codes = np.column_stack([item.read_new(rows) for item in self.items])
        return lambda: {"items": codes[rows.complete_indices]}

    def remove_rows(self, sample: Sample) -> ItemComponent:
        """Keep the names and levels."""
        items = [replace(item, scope=item.scope.remove_rows()) for item in self.items]
        return replace(self, items=items, codes=self.codes[:0].copy())

    def extend_starts(self, spec: Any, starts: Array) -> Array:
        """Return the paper's start, and then random ones."""
        count, model = read_integer("n_starts", self.n_starts), spec.category_model
        limits.check_limit(count, limits.MAX_STARTS, "starts")
        starts, rng = np.resize(starts, (count, starts.shape[1])), make_generator(self.rng)
        draws = rng.dirichlet([3] * model.truth_count, count - 1)
        for start, proportions in zip(starts[1:], draws, strict=True):
            start[: model.size] = model.compute_start(proportions, spec.likelihood.constant)
        block = starts[1:, spec.slices[self.keyword]]
        block *= rng.gamma(2, size=block.shape)
        return spec.space.normalize(starts)

    def maximize(
        self,
        spec: Any,
        inner: Maximizer,
        likelihood: Likelihood,
        starts: Array,
        options: SolverOptions,
    ) -> SearchResult:
        """Maximize from every start, then exchange classes for as long as the likelihood rises."""
        if options.maxiter is not None:
            return inner(likelihood, starts, options)
        solutions, iterations = maximize_from_starts(likelihood, starts, options)
        run = int(np.argmax(solutions.value >= solutions.value.max() - 1e-3 * LOGLIKE_TOLERANCE))
        best = solutions.take([run])
        while (
            exchanged := maximize_exchanged(spec, likelihood, best.params[0])
        ).value.max() > best.value[0] + LOGLIKE_TOLERANCE:
            best = exchanged.take([int(exchanged.value.argmax())])
        if spec.has_covariates:
            # As in any regression, the likelihood may be higher where coefficients are infinite.
            best = inner(likelihood, best.params, DEFAULT_OPTIONS).best
        newton_iterations = int(solutions.iterations[run])
        return SearchResult(best, int(iterations[run]), newton_iterations, solutions.value)

    def choose_intervals(self, analysis: Any, methods: Array) -> None:
        """Use logit intervals, and profile within two standard errors of 0 or 1."""
        is_item = analysis.parameters.matrix[:, analysis.spec.slices[self.keyword]].any(axis=1)
        methods[is_item & (methods == "wald")] = "logit"
        is_extreme = np.minimum(analysis.values, 1 - analysis.values) < 2 * analysis.std_err
        methods[is_item & is_extreme & (analysis.status != "maxiter")] = "profile"
