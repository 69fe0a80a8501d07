import json
from pathlib import Path

import numpy as np
import pytest

from dsml_flower.evaluation.meta_analysis import meta_analyse

CASES = json.loads(Path(__file__).with_name("metafor.json").read_text())


def test_every_figure_is_metafors():
    assert sum(case["figures"][-2] < 1e-10 for case in CASES) > 10
    for case in CASES:
        result = meta_analyse(case["estimates"], case["errors"])
        intervals = [*result.interval, *result.prediction_interval]
        found = [result.estimate, result.std_error, *intervals, result.p_value, result.tau_squared, result.i_squared]
        assert found == pytest.approx(case["figures"], rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_changes_nothing(unit):
    estimates, errors = np.array([0.1, 0.9, -0.4, 0.3]), np.array([0.2, 0.3, 0.1, 0.5])
    plain, scaled = meta_analyse(estimates, errors), meta_analyse(unit * estimates, unit * errors)
    assert scaled.i_squared == pytest.approx(plain.i_squared)
    assert np.divide(scaled.prediction_interval, unit) == pytest.approx(plain.prediction_interval)


def test_the_higher_of_two_peaks_wins():
    """Two precise sites agree, and a rough one is far off. The likelihood then has a peak at 0, and one far above."""
    errors = [0.01, 0.01, 1]
    assert meta_analyse([0, 0, 3], errors).tau_squared == 0
    assert meta_analyse([0, 0, 6], errors).tau_squared > 5


def test_sites_that_agree_too_well_are_marked():
    alike = meta_analyse([0.5, 0.5, 0.5], [0.2, 0.3, 0.4])
    assert alike.is_too_narrow and alike.tau_squared == 0 and alike.estimate == pytest.approx(0.5)
    assert not meta_analyse([0.2, 0.5, 0.9], [0.2, 0.3, 0.4]).is_too_narrow
