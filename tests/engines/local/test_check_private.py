"""`check` with --epsilon."""

import math
import re

import pytest
from kit.noisy_sites import some_patients, write_site
from kit.running import command

LOGISTIC = ("--formula", "died ~ age", "--levels", "died=0,1", "--epsilon", 1)


def margins(output, name):
    """Return the half-widths with noise and without, from a row of the forecast."""
    row = re.search(rf"^{re.escape(name)} +±(\S+) +±(\S+)", output, re.MULTILINE)
    return float(row[1]), float(row[2])


def test_a_regression_is_forecast_without_data():
    run = command("check", *LOGISTIC, "--bounds", "age=20:80", "--rows", 2000, "--sites", 4)
    assert run.status == 0
    assert "2,000 patients at 4 sites" in run.out
    assert "25% of the patients the event" in run.out
    with_noise, without = margins(run.out, "age")
    assert without == pytest.approx(1.96 / (10 * math.sqrt(2000 * 0.25 * 0.75)), rel=0.1)  # It is shown to two figures.
    assert without <= with_noise < 2 * without


def test_a_description_is_forecast_for_any_number_of_rows():
    stated = ("--by", "arm", "--levels", "arm=a,b", "--levels", "sex=F,M", "--bounds", "age=20:80", "--epsilon", 1)
    few, many = (command("check", *stated, "--rows", rows).out for rows in (400, 4_000_000))
    assert margins(few, "sex = F, %")[1] == pytest.approx(4.9, abs=0.1)
    assert margins(few, "sex = F, %")[0] > 7
    assert margins(many, "age, mean") == pytest.approx((0.0098, 0.0098), rel=0.05)
    assert "in each group" in few


def test_all_that_is_lacking_is_listed():
    run = command("check", "--formula", "died ~ age + sex", "--epsilon", 1, "--rows", 100)
    assert run.status == 2
    assert all(f"  {name}: " in run.err for name in ("died", "age", "sex"))


def test_rows_are_only_for_a_private_study():
    assert "needs --epsilon" in command("check", "a.csv", "--rows", 100).err


@pytest.mark.slow
def test_a_site_sees_its_doubts_and_its_budget_and_spends_nothing(tmp_path):
    site = write_site(tmp_path / "leeds", some_patients(300, visits=2), "max-epsilon = 1.5\nmin-sites-in-total = 3")
    run = command("check", site, *LOGISTIC, "--bounds", "age=20:50", "--sites", 5)
    assert run.status == 0, run.out + run.err
    assert "300 patients at 5 sites" in run.out
    assert "are clipped" in run.out
    assert not list(tmp_path.rglob("budget.sqlite"))

    too_dear = command("check", site, *LOGISTIC, "--bounds", "age=20:80", "--epsilon", 2)
    assert too_dear.status == 2
    assert "max-epsilon" in too_dear.out
    assert "depends" not in too_dear.out
