import copy
import io
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rrmodels as rr
from rrmodels import storage
from rrmodels.exceptions import NotAvailableError

SENTINEL = 1234.56789


@pytest.fixture(scope="module")
def frame():
    frame = rr.datasets.simulate_survey(1500, design=rr.designs.warner(p=0.9))
    frame = frame.assign(name="secret name", town=[f"secret town {i % 40}" for i in range(1500)])
    frame["score"] = np.r_[SENTINEL, np.linspace(1200, 1300, 1499)]
    frame["band"] = pd.cut(frame["age"], [0, 40, 99])
    return frame.set_axis([f"secret id {i}" for i in range(1500)])


def to_bytes(result, **options):
    file = io.BytesIO()
    result.save(file, **options)
    return file.getvalue()


def test_a_file_holds_only_the_columns_used(frame):
    model = rr.WarnerRR.from_formula("answer ~ score + band", frame, p=0.9)
    result = model.fit(cov_type="cluster", cov_kwds={"groups": "town"})
    for content in (to_bytes(result), pickle.dumps(result), pickle.dumps(model)):
        assert b"secret" not in content
        assert b"truth\x94" not in content
        assert np.float64(SENTINEL).tobytes() in content
    loaded = rr.load(io.BytesIO(to_bytes(result)))
    assert_allclose(loaded.predict(frame), result.predict())
    assert_allclose(loaded.bootstrap(20, rng=1).draws, result.bootstrap(20, rng=1).draws)
    assert_allclose(loaded.prevalence("band"), result.prevalence("band"))
    with pytest.raises(ValueError, match="'region' is not a column that the model used"):
        loaded.prevalence("region")


def test_without_data_a_file_holds_no_row(frame):
    def fit(rows):
        model = rr.WarnerRR.from_formula(
            "answer ~ score + region", rows, p=0.9, survey=rr.Survey("age", psu="town")
        )
        return model.fit()

    result = fit(frame)
    content = to_bytes(result, remove_data=True)
    assert np.float64(SENTINEL).tobytes() not in content
    assert abs(len(content) - len(to_bytes(fit(pd.concat([frame] * 5)), remove_data=True))) < 20
    loaded = rr.load(io.BytesIO(content))
    assert str(loaded.summary()) == str(result.summary())
    assert loaded.t_test("score = 0").pvalue == result.t_test("score = 0").pvalue
    for call in (
        lambda: loaded.predict(frame),
        loaded.predict,
        loaded.get_margeff,
        loaded.bootstrap,
    ):
        with pytest.raises(NotAvailableError, match="remove"):
            call()
    assert len(result.predict()) == 1500


def test_removing_data_leaves_other_results_unchanged(frame):
    model = rr.WarnerRR.from_formula("answer ~ age", frame, p=0.9)
    first, second = model.fit(), model.fit()
    first.remove_data()
    assert_allclose(second.prevalence(), first.prevalence())
    assert len(second.predict()) == len(model.fit().predict()) == 1500


def test_loading_needs_no_function_and_no_subclass(frame):
    class Own(rr.RRModel):
        @staticmethod
        def make_design(*, p):
            return rr.designs.warner(p=p)

    def decades(years):
        return years / 10

    result = Own.from_formula("answer ~ decades(age)", frame, p=0.9).fit()
    content = to_bytes(result)
    names = {
        arg
        for _, arg, _ in pickletools.genops(content)
        if str(arg).startswith(("rrmodels", "pandas", "patsy"))
    }
    assert names == {"rrmodels.storage"}
    loaded = pickle.loads(content)
    assert str(loaded.summary()) == str(copy.deepcopy(result).summary()) == str(result.summary())
    with pytest.raises(ValueError, match="decades"):
        loaded.predict(frame)
    assert_allclose(rr.load(io.BytesIO(content)).predict(frame), result.predict())


def test_files_that_cannot_be_read():
    with pytest.raises(ValueError, match="Upgrade"):
        storage.restore({"format": storage.FORMAT + 1, "content": None})
    with pytest.raises(ValueError, match="not a saved"):
        rr.load(io.BytesIO(b"\xffanswer,age"))
    with pytest.raises(ValueError, match="holds a list"):
        rr.load(io.BytesIO(pickle.dumps([1])))


def test_a_series_is_never_paired_by_position_after_loading():
    frame = rr.datasets.simulate_survey(1500, design=rr.designs.warner(p=0.9))
    result, shuffled = (
        rr.WarnerRR(rows["answer"], p=0.9).fit() for rows in (frame, frame.sort_values("age"))
    )
    expected = result.prevalence(frame["region"])
    assert_allclose(pickle.loads(pickle.dumps(result)).prevalence(frame["region"][::-1]), expected)
    assert_allclose(copy.deepcopy(shuffled).prevalence(frame["region"]), expected)
    with pytest.raises(ValueError, match="row labels"):
        pickle.loads(pickle.dumps(shuffled)).prevalence(frame["region"])


def test_probabilities_by_row_are_removed_with_the_data(frame):
    result = rr.WarnerRR(frame["answer"], p=np.linspace(0.85, 0.95, 1500)).fit()
    content = to_bytes(result, remove_data=True)
    assert len(content) < 5000
    assert str(rr.load(io.BytesIO(content)).summary()) == str(result.summary())


def test_dates_stay_dates(frame):
    dated = frame.assign(day=pd.date_range("2020-01-01", periods=3).date.repeat(500))
    result = rr.WarnerRR.from_formula("answer ~ C(day)", dated, p=0.9).fit()
    assert_allclose(pickle.loads(pickle.dumps(result)).predict(dated), result.predict())
