"""Large input is processed without a loop over its rows, or raises before allocation."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import rrmodels as rr
from rrmodels.exceptions import LimitError

DESIGN = rr.designs.warner(p=0.9)


def simulate_frame(row_count):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"x": rng.normal(size=row_count), "y": rng.integers(2, size=row_count)})


def test_design_matrix_of_60_million_entries_raises():
    frame = simulate_frame(150_000).assign(group=np.arange(150_000) % 399)
    with pytest.raises(LimitError, match="60,000,000 design matrix entries"):
        rr.RRModel.from_formula("y ~ x + C(group)", frame, design=DESIGN)


@pytest.mark.parametrize(
    "term",
    [
        "standardize(x)",
        "scale(x, ddof=1)",
        "standardize(x, False)",
        "standardize(x, rescale=False)",
        "standardize(np.column_stack([x, x**2]))",
    ],
)
def test_standardize_matches_patsy_without_its_row_loop(term, monkeypatch):
    frame = simulate_frame(200).assign(count=np.arange(200) % 3 + 1)
    expanded = frame.loc[frame.index.repeat(frame["count"])]
    expected = patsy.dmatrix(term, expanded, return_type="dataframe").drop_duplicates()
    monkeypatch.delattr(patsy.state.Standardize, "memorize_chunk")
    model = rr.RRModel.from_formula(f"y ~ {term}", frame, design=DESIGN, freq_weights="count")
    assert_allclose(model.exog, expected)
