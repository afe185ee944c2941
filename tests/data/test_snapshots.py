"""A model is isolated from mutation of its input, and is saved with the constants it reads."""

import datetime
import decimal
import functools
import io
import pickle
import uuid
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rrmodels as rr
from rrmodels.exceptions import NotAvailableError

pytestmark = pytest.mark.filterwarnings("ignore::rrmodels.exceptions.RRWarning")
DESIGN = rr.designs.warner(p=0.9)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=600), "b": rng.integers(2, size=600)})
    truth = (rng.logistic(size=600) < frame.x).to_numpy()
    return frame.assign(
        y=DESIGN.simulate(truth, rng),
        score=2 * truth + rng.normal(size=600),
        incomplete=(frame.x + rng.normal(size=600)).mask(rng.random(600) < 0.2),
        p=rng.choice([0.85, 0.9], 600),
        email=[f"person{i}@example.org" for i in range(600)],
    )


def save_to_bytes(result, **options):
    file = io.BytesIO()
    result.save(file, **options)
    return file.getvalue()


def compute_outputs(model, frame):
    fits = model.fit(), model.fit_ipw(), model.fit_mi(rng=1)
    return np.concatenate([*(fit.params for fit in fits), fits[0].predict(frame, "posterior")])


def test_variables_are_copied(frame):
    cut, scores, settings = 0.0, {0: 1.0, 1: 5.0}, SimpleNamespace(power=2)

    def transform(values):
        return (values - cut) ** settings.power

    formula = "I(score > cut) ~ incomplete + b.map(scores) + transform(x)"
    model = rr.RRModel.from_formula(formula, frame, design=DESIGN)
    expected = compute_outputs(model, frame)
    cut, scores[1], settings.power = 1.0, -3.0, 3
    assert_allclose(compute_outputs(model, frame), expected)


def test_arrays_are_copied(frame):
    answers, counts = frame.y.to_numpy(copy=True), np.ones(600)
    exog = np.column_stack([np.ones(600), frame.x, frame.incomplete])
    model = rr.RRModel(answers, exog, design=DESIGN, freq_weights=counts)
    expected = model.fit_ipw(selection="~ x1").params
    answers[:], exog[:, 1], counts[:100] = 1 - answers, 0, 9
    assert_allclose(model.fit_ipw(selection="~ x1").params, expected)


def test_only_referenced_container_entries_are_saved(frame):
    settings = {"cut": 0.5, "scores": {0: 1.0, 1: 5.0}, "emails": list(frame.email)}
    model = rr.PredictorRR.from_formula(
        "I(y > settings['cut']) ~ I(x * b.map(settings['scores']))",
        frame,
        design=DESIGN,
        outcome="I(score - settings['cut']) ~ trait",
    )
    result = model.fit()
    content = save_to_bytes(result)
    assert b"@example.org" not in content
    settings |= {"cut": 2, "scores": {0: 5.0, 1: 1.0}}
    loaded = rr.load(io.BytesIO(content))
    assert_allclose(loaded.predict(frame, "posterior"), result.predict(which="posterior"))


def test_changed_function_raises_after_loading(frame):
    def transform(values):
        return values**2

    content = save_to_bytes(rr.RRModel.from_formula("y ~ transform(x)", frame, design=DESIGN).fit())

    def transform(values):  # noqa: F811
        return values**3

    with pytest.raises(ValueError, match="reads transform, which is not saved"):
        rr.load(io.BytesIO(content)).predict(frame)


@pytest.mark.parametrize(
    ("model_class", "formula", "options"),
    [
        (rr.RRModel, "y ~ email.isin(emails)", {}),
        (rr.RRModel, "I((y == 1) & (email != first)) ~ x", {}),
        (
            rr.PredictorRR,
            "y ~ 1",
            {"outcome": "I(score + email.isin(emails)) ~ email.isin(emails)"},
        ),
        (rr.LatentClassRR, "y ~ 1", {"items": ["email.isin(emails)", "I(x > 0)", "I(score > 1)"]}),
    ],
)
def test_remove_data_removes_constants(frame, model_class, formula, options):
    names = {"emails": list(frame.email[frame.b == 1]), "first": frame.email[0]}
    model = model_class.from_formula(formula, frame, eval_env=names, design=DESIGN, **options)
    result = model.fit()
    content = save_to_bytes(result, remove_data=True)
    assert b"@example.org" in save_to_bytes(result)
    assert b"@example.org" not in content
    assert str(rr.load(io.BytesIO(content)).summary()) == str(result.summary())


@pytest.mark.parametrize(
    "levels",
    [
        [b"f", b"m"],
        pd.to_timedelta([1, 2], "D"),
        [datetime.time(9), datetime.time(17)],
        pd.to_datetime(["2020-01-01", "2020-07-01"]).tz_localize("Europe/Berlin"),
        pd.period_range("2020-01", periods=2, freq="M"),
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        [decimal.Decimal(10**20), decimal.Decimal(10**20 + 1)],
        [10**20, 10**20 + 1],
        [(0, "a"), (1, "b")],
        pd.IntervalIndex.from_breaks([0, 1.5, 3]),
    ],
    ids=lambda levels: type(levels[0]).__name__,
)
def test_supported_level_types_can_be_saved(frame, levels):
    frame["level"] = pd.Series(list(levels)).take(frame.b).to_numpy()
    result = rr.RRModel.from_formula("y ~ C(level)", frame, design=DESIGN).fit()
    expected = rr.RRModel.from_formula("y ~ b", frame, design=DESIGN).fit()
    loaded = pickle.loads(pickle.dumps(result))
    assert_allclose(loaded.predict(frame), expected.predict())
    assert loaded.prevalence("level").index.equals(result.prevalence("level").index)


def test_loaded_subclass_retains_a_builtin_design(frame):
    class MixedWarner(rr.MixedRR, rr.WarnerRR):
        pass

    result = MixedWarner.from_formula("y ~ x", frame, p="p", groups=np.arange(600) // 10).fit()
    loaded = pickle.loads(pickle.dumps(result))
    assert_allclose(loaded.predict(frame, "answer"), result.predict(which="answer"))


def test_loaded_subclass_does_not_use_its_parents_design(frame):
    class Reversed(rr.WarnerRR):
        @staticmethod
        def make_design(*, p):
            return rr.designs.warner(p=1 - p)

    result = Reversed.from_formula("y ~ x", frame, p="p").fit()
    loaded = pickle.loads(pickle.dumps(result))
    assert_allclose(loaded.predict(which="answer"), result.predict(frame, "answer"))
    with pytest.raises(NotAvailableError, match=r"Reversed\.make_design"):
        loaded.predict(frame, "answer")


def test_recoded_series_is_not_read_from_its_column(frame):
    result = rr.WarnerRR.from_formula("y ~ x", frame, p=1 - frame.p).fit()
    with pytest.raises(ValueError, match="recoded"):
        result.predict(frame, "answer")


def test_row_dependent_answer_raises_for_new_rows(frame):
    result = rr.RRModel.from_formula("I(score > score.median()) ~ x", frame, design=DESIGN).fit()
    with pytest.raises(ValueError, match="another cut-off"):
        result.predict(frame[:9], "posterior")


SETTINGS = {"cut": 0.0}


class Threshold:
    offset = 0.0

    @property
    def cut(self):
        return SETTINGS["cut"] + self.offset

    def compare(self, values):
        return values > self.cut

    def __call__(self, values):
        return values > SETTINGS["cut"]


@pytest.mark.parametrize(
    "transform",
    [
        lambda values, settings=SETTINGS: values > settings["cut"],
        lambda values, *, settings=SETTINGS: values > settings["cut"],
        lambda values: values.map(lambda value: value > SETTINGS["cut"]),
        lambda values, get=SETTINGS.get: values > get("cut"),
        lambda values, threshold=Threshold(): threshold.compare(values),  # noqa: B008
        functools.partial(Threshold.compare, Threshold()),
        Threshold().compare,
        Threshold(),
    ],
    ids=["default", "keyword", "nested", "builtin", "instance", "partial", "method", "callable"],
)
def test_variables_of_callables_are_copied(frame, monkeypatch, transform):
    model = rr.RRModel.from_formula("y ~ incomplete + transform(x)", frame, design=DESIGN)
    expected = rr.RRModel.from_formula("y ~ incomplete + I(x > 0)", frame, design=DESIGN)
    monkeypatch.setitem(SETTINGS, "cut", 1.0)
    monkeypatch.setattr(Threshold, "offset", 0.5)
    assert_allclose(model.fit().predict(frame), expected.fit().predict(frame))


def test_model_is_isolated_from_the_array_that_its_frame_wraps(frame):
    array = frame[["y", "x", "b"]].to_numpy(float, copy=True)
    wrapper = pd.DataFrame(array, columns=["y", "x", "b"], copy=False)
    model = rr.RRModel.from_formula("y ~ x + b", wrapper, design=DESIGN)
    array[:] = 1 - array
    expected = rr.RRModel.from_formula("y ~ x + b", frame, design=DESIGN)
    assert_allclose(model.fit().prevalence("b"), expected.fit().prevalence("b"))


def test_loaded_predictions_do_not_align_with_shuffled_integer_labels(frame):
    shuffled = frame.sample(frac=1, random_state=0)
    result = rr.RRModel.from_formula("y ~ x", shuffled, design=DESIGN).fit()
    loaded = pickle.loads(pickle.dumps(result))
    assert loaded.predict().index[:2].tolist() == ["row 0", "row 1"]
    assert shuffled.assign(prediction=loaded.predict()).prediction.isna().all()
    pd.testing.assert_series_equal(loaded.predict(shuffled), result.predict())
