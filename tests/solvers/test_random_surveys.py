import pytest
from random_surveys import check


@pytest.mark.parametrize("seed", range(60))
def test_random_survey_has_a_valid_status(seed):
    assert check(seed) in ("converged", "boundary", "local", "diverged")
