"""The models, features and outputs that test_invariance.py combines.

A case is a model and a list of features. To test a new combination, add a line to CASE_TABLE.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import pandas as pd

import rrmodels as rr
from rrmodels import designs

PATTERN_COUNT = 300
FORCED = designs.forced_response(p_truth=0.9, p_yes=0.06, p_no=0.04)
ORDINAL = designs.forced_category(p_truth=0.85, p_forced=[0.05] * 3, ordered=True)
MULTINOMIAL = designs.forced_category(p_truth=0.85, p_forced=[0.05] * 3, ordered=False)
ARMS = {"a": designs.warner(p=0.95), "b": designs.warner(p=0.05)}
MULTILEVEL_OPTIONS = {"cards": (0.05, 0.05, 0.05, 0.85), "n_levels": 3}
SCRAMBLED = designs.additive(shift={-1: 0.5, 1: 0.5})
COMBINATION_P = (0.6, 0.2, 0.2)


class MangatRR(rr.RRModel):
    @staticmethod
    def make_design(*, p):
        return rr.Design([[p, 0], [1 - p, 1]], name=f"Mangat (p={p})")


@cache
def simulate_patterns():
    """Return distinct rows without answers. Column `count` is each row's frequency."""
    rng, size = np.random.default_rng(0), PATTERN_COUNT
    cluster = rng.permutation(size) % 30
    x = rng.integers(-2, 3, size) / 2  # Discrete, so that fitted values have ties.
    g = rng.choice(["north", "south"], size)
    liability = x + 0.5 * (g == "south") + rng.normal(0, 0.8, 30)[cluster] + rng.logistic(size=size)
    truth = (liability > 0.3).astype(int)
    return pd.DataFrame(
        {
            "pattern": np.arange(size),
            "count": rng.integers(1, 4, size),
            "x": x,
            "g": g,
            "h": rng.choice(["f", "m"], size),
            "age": rng.integers(18, 70, size),
            "surrogate": (x + rng.normal(size=size) > 0).astype(int),
            "cluster": cluster,
            "stratum": cluster % 3,
            "population_size": 30 + 10 * (cluster % 3),
            "weight": rng.uniform(1, 3, 30)[cluster],
            "eligible": rng.random(size) < 0.85,
            "incomplete": rng.random(size) < 0.12,
            "refused": rng.random(size) < 0.05,
            "noncompliant": rng.random(size) < 0.2,
            "arm": rng.choice(["a", "b"], size),
            "p": rng.choice([0.85, 0.9, 0.95], size),
            "p_forced": 0.0,
            "true_status": truth,
            "true_level": np.digitize(liability, [-0.6, 1.0]),
            "second_status": (rng.random(size) < 0.3 + 0.3 * truth).astype(int),
            **{f"k{i}": (rng.random(size) < 0.15 + 0.7 * truth).astype(int) for i in (1, 2, 3)},
            "score": 2 * truth + 0.5 * x + rng.normal(size=size),
            "passed": (2 * truth - 1 + rng.logistic(size=size) > 0).astype(int),
        }
    ).assign(p_forced=lambda frame: (1 - frame["p"]) / 2)


def make_simulator(design, truth="true_status"):
    return lambda frame, rng: {"y": design.simulate(frame[truth].to_numpy(), rng)}


def make_row_simulator(get_design, column="p"):
    """Return a simulator whose design is `get_design` of each row's value in `column`."""

    def simulate_answers(frame, rng):
        answers = np.zeros(len(frame), dtype=int)
        for value, rows in frame.groupby(column):
            answers[rows.index] = get_design(value).simulate(rows["true_status"].to_numpy(), rng)
        return {"y": answers}

    return simulate_answers


def simulate_product(frame, rng):
    return {
        "y": FORCED.simulate(frame["true_status"].to_numpy(), rng),
        "y2": FORCED.simulate(frame["second_status"].to_numpy(), rng),
    }


def simulate_multilevel(frame, rng):
    design = designs.multilevel(**MULTILEVEL_OPTIONS)
    return {"y": design.simulate(np.array(design.truths)[frame["true_level"]], rng)}


def simulate_combination(frame, rng):
    sensitive, harmless = frame["true_status"], frame["second_status"]
    cell = np.array([[1, 4], [2, 3]])[sensitive, harmless]
    block = np.where(cell == 1, rng.choice([1, 2, 3], len(frame), p=COMBINATION_P), cell)
    return {"y": np.where(rng.random(len(frame)) < 0.2, 5 + harmless, block)}


class Inputs:
    """The objects that a caller passes to a model, which `mutate` then overwrites in place."""

    def __init__(self, source):
        self.source, self.arrays, self.series = source, [], []
        self.frame = source.copy()
        self.aligns_by_label = source.index.is_unique
        self.variables = {"np": np, "threshold": 40, "scores": {"f": 1, "m": 0}}
        self.variables["levels"] = ["south", "north"]

    def get_array(self, column):
        self.arrays.append(self.source[column].to_numpy(copy=True))
        return self.arrays[-1]

    def get_series(self, column):
        """Return a view of an array, in reverse row order if the labels identify the rows."""
        series = pd.Series(self.get_array(column), self.source.index, name=column, copy=False)
        self.series.append(series.iloc[::-1] if self.aligns_by_label else series)
        return self.series[-1]

    def mutate(self):
        for array in self.arrays:
            array[:] = np.roll(array, 7, axis=0)
        for series in self.series:
            series.iloc[:] = np.roll(series.to_numpy(), 11)
        for offset, column in enumerate(self.frame, start=5):
            self.frame.loc[:, column] = np.roll(self.frame[column].to_numpy(), offset)
        self.frame.index = self.frame.index[::-1]
        self.variables["threshold"] = 60
        self.variables["scores"].update(f=0, m=5)
        self.variables["levels"].reverse()


def make_by_outputs(method):
    """Return outputs of `method` by a column in the formula (g) and one outside it (stratum)."""
    argument_forms = {
        "name": lambda inputs, column: column,
        "series": Inputs.get_series,
        "array": Inputs.get_array,
    }
    return {
        f"{method}_by_{location}_{form}": lambda result, inputs, column=column, get=get_argument: (
            getattr(result, method)(by=get(inputs, column))
        )
        for location, column in (("inside", "g"), ("outside", "stratum"))
        for form, get_argument in argument_forms.items()
    }


def make_method_outputs(*methods):
    return {name: lambda result, _, name=name: getattr(result, name)() for name in methods}


#: Functions of (result, inputs). `inputs.new_rows` are rows that the model was not built from.
OUTPUTS = {
    "params": lambda result, _: result.params,
    "bse": lambda result, _: result.bse,
    "llf": lambda result, _: result.llf,
    "summary": lambda result, _: str(result.summary()),
    "predict_fitted": lambda result, _: result.predict(),
    "predict_new": lambda result, inputs: result.predict(inputs.new_rows),
    "margeff": lambda result, _: result.get_margeff().summary_frame(),
    "wald_test": lambda result, _: result.wald_test(np.eye(len(result.params))[:1]),
    "bootstrap": lambda result, _: result.bootstrap(3, rng=1).draws,
    "table": lambda result, _: result.table,
    "classify_new": lambda result, inputs: result.classify(inputs.new_rows),
    **make_by_outputs("prevalence"),
    **make_by_outputs("mean"),
    **make_method_outputs("conf_int", "prevalence", "mean", "total", "gof", "margins", "icc"),
    **make_method_outputs("test_independence", "test_proportional_odds", "test_variance"),
    **make_method_outputs("noncompliance_share", "test_noncompliance", "trait_effect"),
    **make_method_outputs("item_probabilities", "link_test"),
}
ESTIMATES = "params bse conf_int summary"
REGRESSION = f"{ESTIMATES} predict_fitted predict_new margeff wald_test bootstrap"
CATEGORICAL = f"{REGRESSION} llf prevalence prevalence_by gof"
BY_OUTPUTS = {"prevalence_by", "mean_by"}
LIKELIHOOD_TESTS = "gof test_variance"


@dataclass(frozen=True)
class Model:
    """A model class with its answers and options. `outputs` are keys of OUTPUTS, or `*_by`."""

    model_class: Callable
    simulate_answers: Callable
    get_options: Callable
    outputs: str = CATEGORICAL
    unsupported: str = ""
    answers: tuple = ("y",)


@dataclass(frozen=True)
class Feature:
    """Changes to a model's data, formula, options, fit and outputs."""

    prepare_frame: Callable = lambda frame, model: frame
    get_options: Callable = lambda inputs: {}
    get_fit_options: Callable = lambda inputs: {}
    settings: dict = field(default_factory=dict)
    outputs: str = ""
    unsupported: str = ""


def make_named_model(model_class, get_design, get_options):
    return Model(model_class, make_row_simulator(get_design), get_options)


def make_predictor_model(outcome):
    return Model(
        rr.PredictorRR,
        make_simulator(FORCED),
        lambda _: {"design": FORCED, "outcome": outcome},
        f"{CATEGORICAL} trait_effect",
        "gof",
    )


MODELS = {
    "binary": Model(rr.RRModel, make_simulator(FORCED), lambda _: {"design": FORCED}),
    "ordinal": Model(
        rr.RRModel,
        make_simulator(ORDINAL, "true_level"),
        lambda _: {"design": ORDINAL},
        f"{CATEGORICAL} test_proportional_odds",
    ),
    "multinomial": Model(
        rr.RRModel, make_simulator(MULTINOMIAL, "true_level"), lambda _: {"design": MULTINOMIAL}
    ),
    "product": Model(
        rr.RRModel,
        simulate_product,
        lambda _: {"design": designs.product(FORCED, FORCED)},
        f"{CATEGORICAL} margins test_independence",
        answers=("y", "y2"),
    ),
    "warner": make_named_model(
        rr.WarnerRR, lambda p: designs.warner(p=p), lambda inputs: {"p": inputs.get_series("p")}
    ),
    "crosswise": make_named_model(
        rr.CrosswiseRR,
        lambda p: designs.crosswise(p=p),
        lambda inputs: {"p": inputs.get_array("p")},
    ),
    "triangular": make_named_model(
        rr.TriangularRR, lambda p: designs.triangular(p=(1 - p) / 2), lambda _: {"p": "p_forced"}
    ),
    "unrelated": make_named_model(
        rr.UnrelatedQuestionRR,
        lambda p: designs.unrelated_question(p=p, p_innocuous=0.3),
        lambda _: {"p": "p", "p_innocuous": 0.3},
    ),
    "forced": make_named_model(
        rr.ForcedResponseRR,
        lambda p: designs.forced_response(p_truth=p, p_yes=(1 - p) / 2, p_no=(1 - p) / 2),
        lambda _: {"p_truth": "p", "p_yes": "p_forced", "p_no": "p_forced"},
    ),
    "subclass": make_named_model(
        MangatRR, lambda p: MangatRR.make_design(p=p), lambda _: {"p": "p"}
    ),
    "arms": Model(
        rr.RRModel, make_row_simulator(ARMS.get, "arm"), lambda _: {"design": ARMS, "arm": "arm"}
    ),
    "two_stage": Model(
        rr.TwoStageMRR,
        simulate_multilevel,
        lambda _: MULTILEVEL_OPTIONS,
        f"{CATEGORICAL} test_proportional_odds",
    ),
    "combination": Model(
        rr.CombinationQuestionnaire,
        simulate_combination,
        lambda _: {"p": COMBINATION_P},
        f"{CATEGORICAL} margins test_independence",
    ),
    "latent": Model(
        rr.LatentClassRR,
        make_simulator(FORCED),
        lambda _: {"design": FORCED, "items": ["k1", "k2", "I(k3 > threshold / 50)"]},
        f"{CATEGORICAL} item_probabilities link_test classify_new",
    ),
    "screening": Model(
        rr.screen_items,
        make_simulator(FORCED),
        lambda _: {"design": FORCED, "items": ["k1", "g", "I(age > threshold)"]},
        "table summary classify_new",
    ),
    "mixed": Model(
        rr.MixedRR,
        make_simulator(FORCED),
        lambda inputs: {"design": FORCED, "groups": inputs.get_series("cluster")},
        f"{CATEGORICAL} icc test_variance",
        "gof",
    ),
    "predictor_linear": make_predictor_model("score ~ trait + I(age > threshold)"),
    "predictor_logistic": make_predictor_model("passed ~ trait"),
    "scrambled": Model(
        rr.ScrambledRR,
        make_simulator(SCRAMBLED, "true_level"),
        lambda _: {"design": SCRAMBLED},
        f"{REGRESSION} mean mean_by",
    ),
}


def recode_answers(frame, model):
    return frame.assign(
        **{name: (frame[name] + 100).mask(frame["refused"], 999) for name in model.answers}
    )


def mask_answers(frame, model):
    return frame.assign(y=frame["y"].mask(frame["pattern"] % 17 == 0))


def mask_covariate(frame, model):
    return frame.assign(x=frame["x"].mask(frame["incomplete"]))


def force_lowest_answer(frame, model):
    return frame.assign(y=frame["y"].mask(frame["noncompliant"], frame["y"].min()))


def add_random_answers(frame, model):
    rng = np.random.default_rng(2)
    answers = pd.DataFrame(
        {"y": frame["y"], "anchor": FORCED.simulate(np.zeros(len(frame), dtype=int), rng)}
    )
    answers[frame["noncompliant"]] = rng.integers(2, size=(frame["noncompliant"].sum(), 2))
    return frame.assign(**answers)


def make_survey_feature(get_survey):
    return Feature(
        get_options=lambda inputs: {"survey": get_survey(inputs)},
        unsupported=f"{LIKELIHOOD_TESTS} llf",
    )


def make_noncompliance_feature(prepare_frame, get_rule, unsupported=""):
    return Feature(
        prepare_frame,
        lambda inputs: {"noncompliance": get_rule(inputs)},
        outputs="noncompliance_share",
        unsupported=unsupported,
    )


def make_incomplete_feature(method, **options):
    return Feature(
        mask_covariate,
        get_fit_options=lambda _: {"surrogates": ["surrogate"], **options},
        settings={"fit_method": method},
        unsupported=f"{LIKELIHOOD_TESTS} llf",
    )


FEATURES = {
    "no_covariates": Feature(
        settings={"covariates": "1"}, unsupported="margeff test_proportional_odds"
    ),
    "transforms": Feature(
        settings={"covariates": "center(x) + C(g, levels=levels) + I(age > threshold)"}
    ),
    "dict_constant": Feature(settings={"covariates": "standardize(x) + g + h.map(scores)"}),
    "arrays": Feature(
        settings={"from_arrays": True},
        unsupported="prevalence_by_inside_name prevalence_by_outside_name "
        "mean_by_inside_name mean_by_outside_name",
    ),
    "subset": Feature(get_options=lambda inputs: {"subset": inputs.get_series("eligible")}),
    "subset_array": Feature(get_options=lambda inputs: {"subset": inputs.get_array("eligible")}),
    "missing": Feature(lambda frame, model: mask_covariate(mask_answers(frame, model), model)),
    "coding": Feature(
        recode_answers,
        lambda inputs: {
            "coding": {
                code: None if code == 999 else code - 100
                for code in np.unique(inputs.frame["y"].dropna()).tolist()
            }
        },
    ),
    "freq_weights": Feature(settings={"has_counts": True}),
    "survey": make_survey_feature(
        lambda inputs: rr.Survey(
            inputs.get_series("weight"), "stratum", inputs.get_array("cluster"), "population_size"
        )
    ),
    "weights": make_survey_feature(lambda inputs: rr.Survey(inputs.get_array("weight"))),
    "cluster": Feature(
        get_fit_options=lambda _: {"cov_type": "cluster", "cov_kwds": {"groups": "cluster"}},
        unsupported=LIKELIHOOD_TESTS,
    ),
    "cluster_series": Feature(
        get_fit_options=lambda inputs: {
            "cov_type": "cluster",
            "cov_kwds": {"groups": inputs.get_series("cluster")},
        },
        unsupported=LIKELIHOOD_TESTS,
    ),
    "hc0": Feature(get_fit_options=lambda _: {"cov_type": "HC0"}),
    "hc1": Feature(get_fit_options=lambda _: {"cov_type": "HC1"}),
    "penalty": Feature(
        get_fit_options=lambda _: {"penalty": "normal"},
        unsupported=f"{LIKELIHOOD_TESTS} test_proportional_odds",
    ),
    "noncompliance": make_noncompliance_feature(
        force_lowest_answer, lambda inputs: rr.AlwaysAnswer(inputs.frame["y"].min())
    ),
    "noncompliance_formula": make_noncompliance_feature(
        force_lowest_answer,
        lambda inputs: rr.AlwaysAnswer(inputs.frame["y"].min(), formula="~ I(age > threshold)"),
    ),
    "anchor": make_noncompliance_feature(
        add_random_answers,
        lambda inputs: rr.RandomAnswer(inputs.get_series("anchor"), anchor_design=FORCED),
        "gof",
    ),
    "anchor_formula": make_noncompliance_feature(
        add_random_answers,
        lambda _: rr.RandomAnswer("anchor", formula="~ h", anchor_design=FORCED),
        "gof",
    ),
    "noncompliance_test": Feature(outputs="test_noncompliance"),
    "ipw": make_incomplete_feature("fit_ipw"),
    "ipw_formula": make_incomplete_feature("fit_ipw", selection="~ g + I(age > 40)"),
    "mi": make_incomplete_feature("fit_mi", n_imputations=3),
    "bayes": Feature(
        get_fit_options=lambda _: {"draws": 400},
        settings={"fit_method": "fit_bayes", "covariates": "1", "only_outputs": ESTIMATES},
    ),
    # For models that reject by=, and for profile intervals by group, which are slow.
    "no_groups": Feature(unsupported="prevalence_by"),
    # Profile intervals of a penalized fit take most of a case's time.
    "no_intervals": Feature(
        settings={"only_outputs": "params bse predict_fitted predict_new bootstrap"}
    ),
    "total": Feature(outputs="total"),
    "saturated": Feature(unsupported="gof"),
    # Compares the distribution of many replicates. Every case compares a few seeded replicates.
    "bootstrap": Feature(settings={"replicate_count": 200}),
}

#: Each line is "models: features". Every model on the left runs with all features on the right.
CASE_TABLE = """
binary latent screening:
binary ordinal multinomial product warner: subset missing coding transforms hc1
arms two_stage combination: subset missing coding transforms hc1
latent predictor_linear predictor_logistic scrambled: subset missing coding transforms hc1
mixed: subset missing coding transforms
binary ordinal multinomial product crosswise arms two_stage combination: survey subset_array missing
latent screening mixed scrambled subclass: survey subset_array missing
predictor_linear predictor_logistic: survey subset_array missing
binary: freq_weights cluster penalty
ordinal unrelated: freq_weights cluster penalty no_groups
multinomial product arms two_stage combination subclass: freq_weights cluster penalty no_intervals
latent mixed predictor_linear predictor_logistic: freq_weights cluster penalty no_intervals
scrambled: freq_weights cluster dict_constant
screening: freq_weights subset missing coding
binary triangular: dict_constant cluster_series subset
binary scrambled: weights total
binary scrambled: arrays hc0
binary: no_covariates saturated missing bootstrap
binary: no_covariates survey subset
ordinal product scrambled: no_covariates saturated freq_weights
binary: hc0 bootstrap
binary: survey bootstrap
scrambled: cluster bootstrap
subclass forced: transforms coding subset
arms: noncompliance noncompliance_test no_covariates saturated no_groups
arms: noncompliance_formula subset missing
arms: noncompliance ipw
binary predictor_linear: anchor
warner: anchor_formula survey subset no_intervals
binary ordinal multinomial product forced arms two_stage combination latent subclass: ipw
predictor_linear predictor_logistic: ipw
binary: ipw_formula transforms survey subset
binary ordinal multinomial product warner arms two_stage combination latent subclass: mi
predictor_linear: mi
binary: mi transforms cluster subset
binary ordinal product warner arms two_stage combination subclass: bayes
"""


@dataclass(frozen=True)
class Case:
    """A model with features, and the settings that the features override."""

    model_name: str
    feature_names: tuple
    covariates: str = "x + g"
    fit_method: str = "fit"
    has_counts: bool = False
    from_arrays: bool = False
    only_outputs: str = ""
    replicate_count: int = 0

    def __str__(self):
        return "+".join([self.model_name, *self.feature_names])

    @property
    def model(self):
        return MODELS[self.model_name]

    @property
    def features(self):
        return [FEATURES[name] for name in self.feature_names]

    def get_output_names(self):
        def expand_names(attribute):
            components = [self.model, *self.features]
            return {name for part in components for name in getattr(part, attribute).split()}

        def select_outputs(names):
            return {
                key
                for key in OUTPUTS
                if key in names or key.rsplit("_", 2)[0] in names & BY_OUTPUTS
            }

        supported = select_outputs(set(self.only_outputs.split()) or expand_names("outputs"))
        return sorted(supported - select_outputs(expand_names("unsupported")))

    def simulate_counts(self):
        """Return the survey with one row per pattern."""
        frame = simulate_patterns()
        frame = frame.assign(**self.model.simulate_answers(frame, np.random.default_rng(1)))
        for feature in self.features:
            frame = feature.prepare_frame(frame, self.model)
        return frame

    @cached_property
    def new_rows(self):
        rows = self.simulate_counts().dropna().query("not refused").iloc[:4]
        rows = rows.assign(x=[-0.75, 0.1, 0.3, 1.25], age=[25, 45, 55, 65])
        return np.column_stack([np.ones(4), rows["x"]]) if self.from_arrays else rows

    def build_model(self, inputs, has_counts, **options):
        for component in [self.model, *self.features]:
            options |= component.get_options(inputs)
        if has_counts:
            options["freq_weights"] = inputs.get_array("count")
        model_class, answers = self.model.model_class, " + ".join(self.model.answers)
        if self.from_arrays:
            inputs.arrays.append(np.column_stack([np.ones(len(inputs.frame)), inputs.frame["x"]]))
            exog = inputs.arrays[-1]
            return model_class(inputs.get_array("y"), exog, **options)
        if model_class is rr.screen_items:
            function, arguments = model_class, (inputs.frame, answers)
        else:
            function = model_class.from_formula
            arguments = (f"{answers} ~ {self.covariates}", inputs.frame)
        # The caller's globals are inputs.variables, as in a script that later rebinds them.
        call = {"function": function, "arguments": arguments, "options": options}
        return eval("function(*arguments, **options)", inputs.variables, call)

    def fit_model(self, model, inputs, seed):
        if self.model.model_class is rr.screen_items:
            return model
        options = {"rng": seed} if self.fit_method in ("fit_mi", "fit_bayes") else {}
        for feature in self.features:
            options |= feature.get_fit_options(inputs)
        return getattr(model, self.fit_method)(**options)


def parse_cases(table):
    for line in table.strip().splitlines():
        model_names, feature_names = (part.split() for part in line.split(":"))
        settings = {}
        for name in feature_names:
            settings |= FEATURES[name].settings
        yield from (Case(name, tuple(feature_names), **settings) for name in model_names)


CASES = list(parse_cases(CASE_TABLE))
