"""What a user is told of tables that an additive model was not made for."""

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import write_sites
from kit.paths import KIT_POLICY
from kit.running import command

from dsml_flower import simulate
from dsml_flower.tables.agreement import columns

pytestmark = pytest.mark.filterwarnings("ignore")


def patients(n_rows):
    random = np.random.default_rng(0)
    age = random.normal(60, 10, n_rows).round()
    died = random.random(n_rows) < 1 / (1 + np.exp(1 - (age - 60) / 10))
    return pd.DataFrame({"age": age, "died": died.astype(int)})


def dealt(rows):
    return {site: rows.iloc[start::3] for start, site in enumerate("abc")}


def with_many_levels():
    return dealt(patients(1803).assign(code=[f"C{row % 601}" for row in range(1803)]))


def test_a_column_that_gives_the_outcome_away_is_named():
    rows = patients(300)
    assert "decides" not in str(simulate("additive", dealt(rows), label="died"))
    run = simulate("additive", dealt(rows.assign(autopsy=3 * rows["died"] + 1)), label="died")
    assert "Column 'autopsy' all but decides the outcome" in str(run)


def test_many_levels_get_a_note_and_no_regression_at_each_site():
    run = simulate("additive", with_many_levels(), label="died", categorical=["code"], holdout=0.2)
    assert "In 'code', at most the 250 commonest levels" in str(run)
    assert "own model" not in str(run)


def test_a_site_s_own_model_is_said_to_be_a_regression():
    run = simulate("additive", dealt(patients(300)), label="died", holdout=0.2)
    assert "Each site's own model is a logistic regression" in str(run)


def test_check_warns_of_memory_only_where_each_level_is_a_column(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "_LARGE_MATRIX", 1000)
    study = [*write_sites(tmp_path, with_many_levels()), "--label", "died", "--categorical", "code"]
    for strategy, is_warned in {"newton": True, "additive": False}.items():
        shown = command("check", *study, "--strategy", strategy)
        assert ("run out of memory" in shown.out + shown.err) == is_warned


def test_a_column_that_a_site_lacks_is_not_said_to_take_a_mean():
    sites = dealt(patients(300).assign(crp=np.arange(300) % 7))
    sites["c"] = sites["c"].assign(crp=np.nan)
    assert "wholly missing at site 'c', whose rows are kept with a gap" in str(
        simulate("additive", sites, label="died")
    )


def test_probabilities_are_not_called_a_guess_for_staying_under_one_half():
    rows = pd.DataFrame({"age": np.arange(300) // 30, "died": (np.arange(300) // 3 % 10 < 3).astype(int)})
    shown = str(simulate("additive", dealt(rows), label="died"))
    assert "as the likeliest class. With" in shown
    assert "guessing" not in shown


@pytest.mark.slow
def test_a_study_that_could_hold_no_rows_back_is_not_told_to_do_so():
    shown = str(simulate("auto", dealt(patients(30)), label="died", policy=KIT_POLICY, masked=True))
    assert "not scored on unseen rows: use other patients" in shown


@pytest.mark.slow
def test_many_columns_of_noise_cost_little():
    rows = patients(4600)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(4600, 200)).round(1)).add_prefix("x")
    losses = []
    for table in (rows, rows.join(noise)):
        model = simulate("additive", dealt(table[:600]), label="died").model
        log_odds = model.decision_function(table[600:])
        losses.append(np.mean(np.logaddexp(0, log_odds) - rows["died"][600:] * log_odds))
    assert losses[1] < losses[0] + 0.04
