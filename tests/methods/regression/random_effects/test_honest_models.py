"""Ordinary mixed models run under the kit's policy, and a difference between sites does not pass for an effect."""

import numpy as np
import pytest
from kit.dropouts import trial
from kit.policies import MASKED_ON_TOTALS
from kit.running import command

from dsml_flower import RunError, simulate
from dsml_flower.clients import Policy
from dsml_flower.strategies import Regression

SUSPECT = "may only reflect how they differ"
OUTCOMES = [
    ("gaussian", "y"),
    pytest.param("binomial", "ill", marks=pytest.mark.slow),
    pytest.param("poisson", "falls", marks=pytest.mark.slow),
]


def fit(rows, formula, family="gaussian", rules=MASKED_ON_TOTALS):
    return simulate(Regression(), rows, formula=formula, site_column="centre", family=family, **rules).report


def confounded(site_gap):
    """The drug does nothing. One site gives it far more often, and its outcomes are higher by `site_gap`."""
    random = np.random.default_rng(0)
    rows = trial([3] * 300, n_sites=3)
    is_first = (rows.centre == "c00").to_numpy()
    is_treated = np.repeat(random.uniform(size=300), 3) < np.where(is_first, 0.85, 0.2)
    level = site_gap * is_first + np.repeat(random.normal(0, 0.7, 300), 3) - 0.5
    return rows.assign(
        arm=np.where(is_treated, "drug", "control"),
        y=level + random.normal(size=900),
        ill=1 * (level + random.logistic(size=900) > 0),
        falls=random.poisson(np.exp(level)),
    )


@pytest.mark.parametrize(("family", "outcome"), OUTCOMES)
def test_a_difference_between_sites_is_caught_and_the_remedy_removes_it(family, outcome):
    report = fit(confounded(1.5), f"{outcome} ~ arm + (1 | patient_id)", family)
    assert SUSPECT in str(report["warnings"])
    assert "(1 | site/patient_id)" in str(report["warnings"])
    assert report["trips"] <= 20
    nested = fit(confounded(1.5), f"{outcome} ~ arm + (1 | site/patient_id)", family)
    assert nested["coefficients"][-1]["p_value"] > 0.05 > report["coefficients"][-1]["p_value"]


@pytest.mark.slow
@pytest.mark.parametrize("rules", [MASKED_ON_TOTALS, {"policy": Policy()}, {}])
def test_like_sites_bring_only_a_note(rules):
    report = fit(confounded(0), "y ~ arm + week + (1 | patient_id)", rules=rules)
    assert SUSPECT not in str(report)
    assert "adjusting for site changes no conclusion." in str(report["notes"])
    assert report["mixed_model"]["compared_within_sites"]


@pytest.mark.slow
def test_a_tiny_site_among_few_is_not_compared_with_the_others():
    rows = confounded(1.5)
    rows.loc[rows.patient_id == "P0", "centre"] = "tiny"
    report = fit(rows, "y ~ arm + (1 | patient_id)")
    assert not report["mixed_model"]["compared_within_sites"]
    assert "may reflect how they differ" in str(report["notes"])


@pytest.mark.slow
def test_random_slopes_count_as_no_wider_than_the_models_columns():
    assert fit(trial([10] * 18, n_sites=3), "y ~ week + (week | patient_id)")["rows_flow"]["analysed"] == 180
    with pytest.raises(RunError, match="too wide for 18 patients"):
        fit(trial([10] * 18, n_sites=3), "y ~ age + week + I(week^2) + I(week^3) + (week | patient_id)")


@pytest.mark.slow
def test_one_sites_check_does_not_ask_its_rows_how_sites_vary(tmp_path):
    trial([1] * 60, n_sites=1)[["y", "age"]].to_csv(tmp_path / "rows.csv", index=False)
    settings = 'format-version = 1\nname = "leeds"\nout = "out"\n[data]\nfile = "rows.csv"\n'
    (tmp_path / "site.toml").write_text(f"{settings}[policy]\nmin-sites-in-total = 3\n")
    flags = ["--formula", "y ~ age + (1 | site)", "--family", "gaussian"]
    checked = command("check", tmp_path / "site.toml", *flags)
    assert "simpler term" not in " ".join(checked.out.split())
    assert "No problem found" in checked.out
