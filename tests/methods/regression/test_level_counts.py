"""The patients and events at each level of a regression's categories."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from kit.effects import trial
from kit.policies import MASKED_ON_TOTALS
from kit.regression import OUTCOMES, fit

from dsml_flower.clients import Policy
from dsml_flower.disclosure.level_counts import ROUNDED_LEVELS


def counts_of(run, column):
    counts = pd.DataFrame(run.report["level_counts"])
    return counts[counts.column == column].set_index("level")


def cells_of(run, folder):
    run.save(folder)
    rows = re.findall(r"<tr>(.*?)</tr>", (folder / "report.html").read_text(), re.DOTALL)
    cells = [[text.strip() for text in re.findall(r">([^<>]*[^<>\s])\s*</t[hd]>", row)] for row in rows]
    return {row[0]: row[1:] for row in cells if row}


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_each_level_has_its_events_and_patients(family, tmp_path):
    rows = trial()
    run = fit(rows, "age + arm + smokes", family, masked=True)
    for column in ("arm", "smokes"):
        expected = rows.groupby(column)[OUTCOMES[family]].agg(["sum", "size"])
        np.testing.assert_array_equal(counts_of(run, column)[["events", "patients"]], expected)
    first, second = (f"{count.events}/{count.patients}" for count in counts_of(run, "arm")[:2].itertuples())
    cells = cells_of(run, tmp_path)
    assert cells["arm=A"] == [first, "reference"]
    assert cells["arm=B (vs A)"][0] == second
    assert re.search(rf"arm=A +{first}", str(run))
    saved = pd.read_csv(tmp_path / "coefficients.csv").set_index("term").loc["arm=B"]
    assert "{:.0f}/{:.0f} {:.0f}/{:.0f}".format(*saved.iloc[[-1, -2, -3, -4]]) == f"{first} {second}"


@pytest.mark.slow
def test_the_counts_take_no_trip_of_their_own():
    rows = trial()
    as_number = fit(rows.assign(smokes=2 * rows.smokes), "age + smokes")
    assert as_number.report["level_counts"] == []
    assert fit(rows, "age + smokes").report["trips"] == as_number.report["trips"]


@pytest.mark.slow
def test_frequencies_count_and_a_patient_of_several_rows_counts_once():
    rows = trial()
    repeated = rows.loc[rows.index.repeat(rows.copies)]
    counts = counts_of(fit(rows, "age + sex", weights="copies"), "sex")
    np.testing.assert_array_equal(counts[["events", "patients"]], repeated.groupby("sex").died.agg(["sum", "size"]))
    by_patient = rows.groupby(["sex", "site", "patient"]).died.max().groupby("sex").agg(["sum", "size"])
    counts = counts_of(fit(rows, "age + sex", group="patient"), "sex")
    np.testing.assert_array_equal(counts[["events", "patients"]], by_patient)


@pytest.mark.slow
def test_classes_a_reference_class_and_a_column_that_is_only_in_an_interaction(tmp_path):
    rows = trial()
    run = fit(rows, "arm ~ age + age:sex")
    assert counts_of(run, "sex").classes["M"] == rows[rows.sex == "M"].arm.value_counts().to_dict()
    assert cells_of(run, tmp_path)["sex=M"][0] == str((rows.sex == "M").sum())
    survivors = counts_of(fit(rows, "sex", reference={"died": "1"}), "sex").events
    np.testing.assert_array_equal(survivors, (1 - rows.died).groupby(rows.sex).sum())


@pytest.mark.parametrize(("policy", "error"), [(MASKED_ON_TOTALS, 2), ({"policy": Policy()}, 6)])
def test_a_policy_rounds_the_counts(policy, error):
    run = fit(trial(), "age + arm", **policy)
    counts = counts_of(run, "arm")[["events", "patients"]].to_numpy()
    assert not (counts % 5).any()
    assert np.abs(counts - trial().groupby("arm").died.agg(["sum", "size"]).to_numpy()).max() <= error
    assert run.report["level_counts_rounded"]


@pytest.mark.parametrize(("outcome", "family"), [(0, "binomial"), (1, "binomial"), (0, "poisson"), (1, "gaussian")])
def test_a_level_with_a_few_of_either_outcome_is_withheld_with_the_next_smallest(outcome, family):
    rows = trial()
    rows.loc[rows.index[(rows.arm == "A") & (rows.died == outcome)][2:], "died"] = 1 - outcome
    run = fit(rows, "died ~ age + arm", family, **MASKED_ON_TOTALS)
    assert list(counts_of(run, "arm").events.notna()) == [False, True, False]
    assert "withheld/195" in str(run)


@pytest.mark.slow
def test_a_model_whose_level_has_lost_one_patient_still_runs(tmp_path):
    rows = trial()
    rows.loc[rows.index[(rows.smokes == 1) & (rows.died == 1)][0], "bmi"] = np.nan
    rows.loc[rows.index[rows.smokes == 0][::10], "bmi"] = np.nan
    runs = [fit(rows, terms, audit=tmp_path, **MASKED_ON_TOTALS) for terms in ("age + smokes", "age + smokes + bmi")]
    differences = counts_of(runs[0], "smokes").events - counts_of(runs[1], "smokes").events
    assert not (differences % 5).any()


def test_no_small_count_follows_from_what_is_shown_and_the_total():
    """Each table with a small count looks like another, with the same total, in which that count is different."""
    tables_by_look = {}
    for events in itertools.product(range(17), repeat=3):
        patients = np.array([[size, size - count, count] for size, count in zip((30, 40, 50), events, strict=True)])
        is_withheld = ROUNDED_LEVELS.withheld(patients, 5)
        shown = np.where(is_withheld, -1, ROUNDED_LEVELS.rounded(patients[:, 2], 5))
        if 5 <= sum(events) <= 16:
            tables_by_look.setdefault((sum(events), *shown), []).append(events)
    for tables in tables_by_look.values():
        for possible in map(set, zip(*tables, strict=True)):
            assert len(possible) > 1 or not 0 < min(possible) < 5, tables
