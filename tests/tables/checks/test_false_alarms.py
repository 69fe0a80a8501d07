"""Honest tables get no warning, and a message names the true cause."""

import numpy as np
import pandas as pd
import pytest
from kit.running import command
from kit.values import cohort, warned

from dsml_flower import InputError, simulate
from dsml_flower.strategies import NewtonLogistic
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table


def centres(seed, count=40, each=12):
    frame = cohort(seed, count * each)
    return frame.assign(site=np.repeat(np.arange(count) + 1.0, each), age=frame["age"] // 2)


def fitted(frame, formula="event ~ age + sex"):
    return simulate(NewtonLogistic(), frame, formula=formula, site_column="site")


def test_an_id_that_patients_share_is_no_patients():
    frame = centres(0)
    random = np.random.default_rng(0)
    frame["STUDYID"] = "TRIAL01"
    frame["ward_id"] = frame["site"] * 10
    frame["blood_id"] = random.integers(0, 4, len(frame))
    frame["condition_concept_id"] = 8500 + random.integers(0, 12, len(frame))
    assert "identifier" not in warned(fitted(frame))
    frame["patient_id"] = np.arange(len(frame)) % 12 // 3 + 4 * frame["site"]
    assert "'patient_id' looks like an identifier" in warned(fitted(frame))


@pytest.mark.parametrize("seed", range(5))
def test_small_centres_with_coarse_columns_are_no_twins(seed):
    assert "given twice" not in warned(fitted(centres(seed)))


def test_a_centre_given_twice_is_found_among_many():
    frame = centres(0)
    twice = pd.concat([frame, frame[frame["site"] == 3].assign(site=99), frame[frame["site"] == 5][:8].assign(site=6)])
    warnings = warned(fitted(twice, "event ~ age + creat"))
    assert "'3', '99' hold the same rows" in warnings
    assert "'5', '6' hold 8 rows in common" in warnings


def test_numbered_sites_have_plain_names_in_their_order(tmp_path):
    centres(0, count=11).to_csv(tmp_path / "all.csv", index=False)
    assert [site["name"] for site in fitted(tmp_path / "all.csv").report["sites"]] == list(map(str, range(1, 12)))


def test_the_column_that_costs_most_rows_is_named():
    frame = centres(0, count=3, each=100)
    frame.loc[frame.index % 4 > 0, "creat"] = np.nan
    assert "Column 'creat' is missing so often that most rows" in warned(fitted(frame, "event ~ age + creat"))
    assert "missing so often" not in warned(fitted(frame))


def test_a_header_alone_has_no_rows(tmp_path):
    (tmp_path / "empty.csv").write_text("age,sex\n")
    with pytest.raises(InputError, match="has no rows"):
        read_table(tmp_path / "empty.csv", ColumnOptions(describing=True))


def test_a_label_may_hold_its_own_name(tmp_path):
    frame = cohort(1).assign(married=["married", "single", "divorced"] * 50)
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert read_table(tmp_path / "a.csv", ColumnOptions(label="married")).n_rows == 150


def test_check_spells_the_setting_that_left_rows_out(tmp_path):
    cohort(1).to_csv(tmp_path / "a.csv", index=False)
    shown = command("check", tmp_path / "a.csv", "--label", "event", "--where", "age > 60").out
    assert "rows outside --where" in shown


@pytest.mark.parametrize("name", ["mrn", "born"])
def test_an_identifier_or_a_date_as_the_label_is_no_measurement(name):
    frame = cohort(1)
    frame["mrn"] = np.random.default_rng(0).permutation(150) * 37 + 100_000
    frame["born"] = pd.date_range("1950-01-01", periods=150, freq="41D").strftime("%Y%m%d").astype(int)
    with pytest.raises(InputError, match="is no outcome"):
        simulate(frame[["age", name]], label=name, sites=2)
