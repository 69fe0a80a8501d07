"""Entry times, episodes and competing events as a user's files have them."""

import numpy as np
import pytest
from kit.follow_up import episodes, fit, followed
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import InputError, RunError, evaluate
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table


def read(table, **settings):
    usual = {"label": "event", "formula": "event ~ age", "family": "cox", "time": "stop", "entry": "start"}
    return read_table(table.drop(columns="site"), ColumnOptions(**usual | settings))


def kinds(table):
    return {finding.kind for finding in table.findings}


def test_an_entry_after_the_exit_is_refused_without_its_value():
    table = followed()
    table.loc[7, "start"] = 7319
    with pytest.raises(InputError, match="'start', the entry, holds an entry after the exit in 'stop'") as refusal:
        read(table)
    assert "7319" not in str(refusal.value)


def test_a_negative_entry_is_refused():
    with pytest.raises(InputError, match="the entry, holds a negative value"):
        read(followed().replace({"start": {3: -99}}))


def test_rows_of_no_length_and_without_an_entry_are_left_out():
    table = followed().astype({"start": float})
    table.loc[:2, "start"] = table.stop - 1e-12
    table.loc[3:4, "start"] = np.nan
    kept = read(table)
    assert (kept.origin.unlabelled_rows, kept.origin.incomplete_rows) == (3, 2)
    assert "instant" in kinds(kept)


def test_an_entry_that_is_empty_for_zero_is_refused_until_recoded():
    table = episodes().replace({"start": {0: np.nan}})
    with pytest.raises(InputError, match="often empty and hardly ever 0"):
        read(table, group="id")
    assert read(table, group="id", recode=("start:=0",)).n_rows == len(table)


def test_overlapping_episodes_are_refused_and_rows_side_by_side_are_not():
    table = episodes()
    table.loc[table.index[table.treated == 1][0], "start"] -= 1
    for overlapping in (table, episodes().assign(start=0)):
        with pytest.raises(InputError, match="episodes overlap"):
            read(overlapping, group="id")
    assert read(followed().assign(id=lambda rows: rows.id // 2), group="id").n_rows == len(followed())


def test_fine_gray_refuses_an_episode_after_an_event():
    table = episodes()
    table.loc[table.index[table.treated == 1][0] - 1, "status"] = 2
    with pytest.raises(InputError, match="go on after an event"):
        read(table, label="status", formula="status ~ age", family="fine-gray", competing=("2",), group="id")


def test_episodes_without_an_entry_are_advised_to_name_it():
    with pytest.raises(InputError, match=r"Give that start as .*entry.*start"):
        read(episodes(), entry=None, group="id")


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_episodes_without_a_group_are_no_patients(is_shuffled):
    table = episodes()
    table[["start", "stop"]] = table[["start", "stop"]].mul(1 + table.id / 1009, axis=0)
    table = table.drop(columns="id").sample(frac=1, random_state=0) if is_shuffled else table.drop(columns="id")
    assert fit(table, "event ~ treated").report["follow_up"]["patients"] is None
    with pytest.raises((InputError, RunError), match="which a fold or a simulated site would divide"):
        fit(table, "event ~ treated", cv=3)
    with pytest.raises((InputError, RunError), match="its policy counts patients"):
        fit(table, "event ~ treated", **MASKED_ON_TOTALS)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"positive": ("1",)}, "third status.*list it in .*competing"),
        ({"competing": ("0",)}, "is not coded 0/1"),
        ({"competing": ("1",)}, "name the event itself"),
        ({"positive": ("1",), "competing": ("1", "2")}, "cannot be both"),
    ],
)
def test_no_status_is_guessed(settings, words):
    with pytest.raises(InputError, match=words):
        read(followed(), label="status", formula="status ~ age", **settings)


def test_cause_specific_hazards_are_called_so_and_evaluate_reads_as_the_fit_did():
    table = followed()
    run = fit(table, "status ~ age + arm", competing="2")
    assert "Cause-specific hazard of 'status' = 1" in str(run)
    assert run.report["follow_up"]["competing_events"] == (table.status == 2).sum()
    follow_up = evaluate(run.model, table, site_column="site").report["follow_up"]
    assert (follow_up["entry"], follow_up["competing"]) == ("start", ["2"])
