"""Noncompliance and unknown design settings, as a mixture of matrices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from rrmodels import limits, storage
from rrmodels.components.noncompliance.likelihood import AnswerMixture
from rrmodels.components.noncompliance.matrices import combine_rules, extrapolate_corners
from rrmodels.components.noncompliance.reader import (
    describe_share,
    find_affected_designs,
    list_rules,
    read_anchor,
    resolve_rule,
    snapshot_rule,
    stack_other_matrices,
)
from rrmodels.data.arms import Arms, read_arms
from rrmodels.data.columns import Column
from rrmodels.data.covariates import CovariateReader, Covariates
from rrmodels.data.parsing import parse_right_side
from rrmodels.data.patterns import Patterns
from rrmodels.data.rows import RowReader
from rrmodels.data.sample import Sample
from rrmodels.estimation.checks import check_identified
from rrmodels.estimation.component import Component, ComponentBuilder, ModelInput
from rrmodels.estimation.parameters import Parameters
from rrmodels.inference.intervals import is_costly
from rrmodels.likelihood.category_models import BinaryModel, CategoryModel, SimplexModel
from rrmodels.likelihood.links import LINKS
from rrmodels.validation import Array

_GRID = (0.1, 0.35, 0.65, 0.9)
_ADVICE = (
    "An unknown share needs further information: two arms with different probabilities, a "
    "design with more answers than truths, or an anchor item. To assume shares in place of "
    "estimating one, fit without it and call sensitivity()."
)


@storage.saved(
    "share",
    "name meaning covariates anchor anchor_probabilities anchor_note among_carriers is_rule start",
)
@dataclass(frozen=True)
class Share:
    """The estimated proportion of one latent class of respondents.

    Attributes
    ----------
    name, description : str
        The parameter's name, and its definition in words.
    covariates : Covariates or None
        The covariates of its logit.
    anchor, anchor_probabilities : ndarray or None
        Each row's answer to an anchor item, and its (2, answers) probabilities by class.
    anchor_note : str
    among_carriers : bool
        Whether it is a rate among carriers.
    is_rule : bool
        False for an unknown setting of the design.
    start : float
    """

    name: str
    description: str
    covariates: Covariates | None = None
    anchor: Array | None = None
    anchor_probabilities: Array | None = None
    anchor_note: str = ""
    among_carriers: bool = False
    is_rule: bool = True
    start: float = 0.2

    @property
    def is_testable(self) -> bool:
        """Whether a value of 0 is the hypothesis of compliance."""
        return self.is_rule and self.name.startswith("share")

    def build_model(self) -> CategoryModel:
        """Return how the proportion depends on covariates."""
        block = self.covariates
        return BinaryModel(LINKS["logit"], len(block.names)) if block else SimplexModel(2)

    def build_parameters(self) -> Parameters:
        """Return the proportion, or the coefficients of its logit."""
        if self.covariates is None:
            return Parameters.from_probability(self.name)
        return Parameters.from_regression(self.covariates, f"[{self.name}]")

    def get_exog(self, row_count: int) -> Array:
        """Return the whitened covariates of each row."""
        block = self.covariates
        return block.patterns.expand(block.whitened) if block else np.empty((row_count, 0))

    def remove_rows(self) -> Share:
        """Return a copy that holds no respondent's row."""
        anchor = None if self.anchor is None else np.empty(0)
        covariates = self.covariates and self.covariates.remove_rows()
        return replace(self, covariates=covariates, anchor=anchor)


def _list_keys(arms: Arms) -> list[Any]:
    """Return what identifies each design after the unused ones have been dropped."""
    return arms.labels or list(map(id, arms.designs))


def _read_covariates(formula: str | None, model_input: ModelInput) -> CovariateReader | None:
    if formula is None:
        return None
    terms = parse_right_side(formula, model_input.rows.frame, "formula")
    return CovariateReader(model_input.rows, terms, model_input.scope)


@storage.saved("noncompliance", "shares others base")
@dataclass(frozen=True)
class NoncomplianceComponent(Component):
    """Independent latent classes of respondents, whose answers follow other matrices.

    Attributes
    ----------
    shares : list of Share
    others : ndarray, shape (2 ** shares - 1, designs, answers, truths)
        The matrices of each combination of classes but the first, in C order.
    base : ndarray or None
        The matrices of the first combination, if they are not the designs' own.
    """

    keyword = "noncompliance"
    needs_rows = False

    shares: list[Share]
    others: Array
    base: Array | None = None

    @classmethod
    def is_requested(cls, model_input: ModelInput) -> bool:
        """Return whether there is a rule or an unknown setting."""
        return bool(list_rules(model_input.options.get(cls.keyword)) or model_input.unknown_names)

    @classmethod
    def read(cls, model_input: ModelInput) -> ComponentBuilder:
        """Require the columns that the rules name, and compute the matrices."""
        rows, arms, coding = model_input.rows, model_input.arms, model_input.options["coding"]
        rules = list_rules(model_input.options[cls.keyword])
        starts = {name: model_input.settings[name] for name in model_input.unknown_names}
        class_count = len(rules) + len(starts)
        limits.check_limit(class_count, limits.MAX_MIXTURE_CLASSES, "rules and unknown settings")
        for rule in rules:
            rule.check_arms(arms.labels)
        rules = [resolve_rule(rule, arms, coding) for rule in rules]
        readers = [_read_covariates(rule.formula, model_input) for rule in rules]
        anchors = [read_anchor(rule, rows, arms, coding) for rule in rules]
        rules, names = list(map(snapshot_rule, rules)), [rule.parameter for rule in rules]
        names = [
            f"{n}{names[: k + 1].count(n)}" if names.count(n) > 1 else n
            for k, n in enumerate(names)
        ]

        def compute_matrices(values: dict[str, float]) -> Array:
            settings, arm = model_input.settings | values, model_input.options["arm"]
            current = read_arms(rows, model_input.make_design, settings, arm)[0] if values else arms
            return combine_rules(rules, current)

        table = extrapolate_corners(compute_matrices, starts).reshape(-1, *arms.matrices.shape)
        design_indices = {key: index for index, key in enumerate(_list_keys(arms))}

        def build(sample: Sample, indices: Array | slice) -> NoncomplianceComponent:
            text = "estimated, and the design's name shows its starting value"
            shares = [Share(n, f"{text}, {s:g}", is_rule=False, start=s) for n, s in starts.items()]
            for name, rule, reader, anchor in zip(names, rules, readers, anchors, strict=True):
                other = stack_other_matrices(rule, sample.arms)
                definition = describe_share(rule, sample.arms, other)
                covariates = reader.build(indices, sample.respondents.counts) if reader else None
                share = Share(name, definition, covariates, among_carriers=rule.among_carriers)
                if anchor is not None:
                    share = replace(share, anchor=anchor.answers[indices], anchor_note=anchor.note)
                    share = replace(share, anchor_probabilities=anchor.probabilities)
                shares.append(share)
            matrices = table[:, [design_indices[key] for key in _list_keys(sample.arms)]]
            return cls(shares, matrices[1:], matrices[0] if starts else None)

        return build

    def get_matrices(self, sample: Sample) -> Array:
        """Return the matrices as (2,) * shares + (designs, answers, truths)."""
        base = sample.arms.matrices if self.base is None else self.base
        shape = (2,) * len(self.shares) + base.shape
        return np.concatenate([base[None], self.others]).reshape(shape)

    def find_affected_designs(self, sample: Sample, index: int) -> Array:
        """Return a mask of the designs to which the share `index` applies."""
        changes = np.abs(np.diff(self.get_matrices(sample), axis=index))
        return find_affected_designs(changes.max(axis=tuple(range(len(self.shares)))), np.zeros(1))

    def check_spec(self, spec: Any) -> None:
        """Raise if an answer is impossible, or a share is not identified."""
        matrices = self.get_matrices(spec.sample).reshape(-1, *self.others.shape[1:])
        spec.sample.check_answers_possible(matrices.sum(axis=0))
        advice = "Add an arm whose answers depend on the unknown setting differently."
        check_identified(spec, _ADVICE if any(share.is_rule for share in self.shares) else advice)

    @property
    def features(self) -> set[str]:
        """The keyword, and "anchor" if there is an anchor item."""
        return {self.keyword, *("anchor" for _ in self.observed_names)}

    @property
    def observed_names(self) -> list[str]:
        """The anchor items."""
        return ["the anchor item" for share in self.shares if share.anchor is not None]

    @property
    def covariate_blocks(self) -> list[Covariates]:
        """The covariates of the shares."""
        return [share.covariates for share in self.shares if share.covariates]

    @property
    def boundary_parameters(self) -> dict[str, bool]:
        """Each rule's share, which is 0 in a model without the rule."""
        return {s.description: s.covariates is not None for s in self.shares if s.is_rule}

    @property
    def has_known_designs(self) -> bool:
        """Whether no setting is unknown."""
        return self.base is None

    def get_observed_columns(self) -> list[Column]:
        """Return the shares' covariates and the anchor items' answers."""
        columns = [b.get_column(name) for b in self.covariate_blocks for name in b.columns]
        anchors = [share.anchor for share in self.shares if share.anchor is not None]
        return columns + [Column.from_complete("the anchor", anchor) for anchor in anchors]

    def get_extras(self, row_count: int) -> dict[str, Array]:
        """Return the shares' covariates and the anchor items' answers."""
        extras = {f"share{k}": share.get_exog(row_count) for k, share in enumerate(self.shares)}
        anchors = {f"anchor{k}": share.anchor for k, share in enumerate(self.shares)}
        return extras | {key: anchor for key, anchor in anchors.items() if anchor is not None}

    def read_new(self, rows: RowReader) -> Callable[[], dict[str, Array]]:
        """Require the shares' covariates. An anchor item is independent of the truth."""
        builders = [share.covariates and share.covariates.read_new(rows) for share in self.shares]

        def build_extras() -> dict[str, Array]:
            empty = np.empty((len(rows.positions), 0)), Patterns()
            pairs = (build() if build else empty for build in builders)
            return {f"share{k}": patterns.expand(exog) for k, (exog, patterns) in enumerate(pairs)}

        return build_extras

    def remove_rows(self, sample: Sample) -> NoncomplianceComponent:
        """Return a copy that holds no respondent's row."""
        count, shares = len(sample.arms.designs), [share.remove_rows() for share in self.shares]
        base = None if self.base is None else self.base[:count].copy()
        return replace(self, shares=shares, others=self.others[:, :count].copy(), base=base)

    def build_measurement(self, sample: Sample) -> AnswerMixture:
        """Return the mixture of the matrices."""
        anchors = {
            k: (share.anchor_probabilities, self.find_affected_designs(sample, k))
            for k, share in enumerate(self.shares)
            if share.anchor_probabilities is not None
        }
        models = [share.build_model() for share in self.shares]
        return AnswerMixture(models, self.get_matrices(sample), anchors)

    def build_parameters(self) -> Parameters:
        """Return the parameters of every share."""
        return Parameters.join([share.build_parameters() for share in self.shares])

    def compute_start(self, sample: Sample) -> Array:
        """Start each share at one value in every row."""
        starts = []
        for share in self.shares:
            exog = share.get_exog(0)
            constant = np.linalg.lstsq(exog, np.ones(len(exog)))[0] if exog.size else exog
            proportions = np.array([1 - share.start, share.start])
            starts.append(share.build_model().compute_start(proportions, constant))
        return np.concatenate(starts)

    def extend_starts(self, spec: Any, starts: Array) -> Array:
        """Add a grid over the unknown settings. A design such as crosswise has a mode per side."""
        unknown_count = sum(not share.is_rule for share in self.shares)
        if not unknown_count:
            return starts
        grid = np.array(
            [*product(_GRID if unknown_count < 3 else _GRID[::3], repeat=unknown_count)]
        )
        added, first = starts[[0] * len(grid)], spec.slices[self.keyword].start
        pairs = np.stack([1 - grid, grid], axis=-1).reshape(len(grid), -1)
        added[:, first : first + 2 * unknown_count] = pairs
        # The trait starts where each grid point implies, or every run can cross to one mode.
        corners = self.get_matrices(spec.sample).reshape(
            2**unknown_count, -1, *self.others.shape[1:]
        )[:, 0]
        for start, proportions in zip(added, pairs.reshape(len(grid), -1, 2), strict=True):
            matrices = np.tensordot(reduce(np.kron, proportions), corners, 1)
            start[: spec.category_model.size] = spec.compute_trait_start(matrices)
        return np.vstack([starts, added])

    def choose_intervals(self, analysis: Any, methods: Array) -> None:
        """Profile each share that has no covariates."""
        profile_count = int((analysis.is_diverged | analysis.is_on_bound).sum()) + 1
        if not is_costly(analysis.spec, analysis.estimate, profile_count):
            methods[np.isin(analysis.parameters.names, [s.name for s in self.shares])] = "profile"
