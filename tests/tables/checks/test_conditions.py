"""A column that chooses rows is read, and compared between sites, as any other is."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from kit.paths import KIT_POLICY
from kit.values import cohort

from dsml_flower import InputError, describe, simulate
from dsml_flower.disclosure.summaries import with_condition_withheld
from dsml_flower.strategies import NewtonLogistic
from dsml_flower.tables.agreement.summary import names_only, summarise
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.read.precision import are_blurred, as_decimals
from dsml_flower.tables.reading import read_table

WAYS = {
    "files": {},
    "masked": {"masked": True},
    "the kit's policy": {"masked": True, "policy": KIT_POLICY},
    "a site column": {"site_column": "site"},
}


def three_sites():
    return {name: cohort(seed, 200) for seed, name in enumerate("abc")}


def rows_chosen(sites, where, formula="event ~ age", **settings):
    data = pd.concat(sites, names=["site", None]).reset_index(0) if "site_column" in settings else sites
    run = simulate(NewtonLogistic(), data, formula=formula, where=where, **settings)
    return run.report["rows_flow"]["analysed"]


def unlike(fault):
    sites = three_sites()
    if fault == "codes":
        sites["c"]["sex"] += 1
    if fault == "unit":
        sites["c"]["creat"] *= 88.4
    if fault in ("text", "text and numbers"):
        for name in "ab":
            sites[name]["sex"] = sites[name]["sex"].map({0: "F", 1: "M"})
    if fault == "text":
        sites["c"]["sex"] = sites["c"]["sex"].map({0: "female", 1: "male"})
    return sites


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("fault", "where"), [("codes", "sex == 1"), ("text", "sex != 'M'"), ("unit", "creat > 1.2 and age > 30")]
)
def test_a_site_that_codes_the_condition_otherwise_stops_the_study(fault, where, way):
    with pytest.raises(InputError, match="'c'") as refusal:
        rows_chosen(unlike(fault), where, **WAYS[way])
    assert "may choose other rows" in str(refusal.value)
    assert "'a': " not in str(refusal.value)


def test_it_stops_though_the_column_is_also_a_predictor_or_is_numbers_at_one_site():
    with pytest.raises(InputError, match="'creat' averages"):
        rows_chosen(unlike("unit"), "creat > 1.2", "event ~ age + creat")
    with pytest.raises(InputError, match="'0', '1' at site 'c'"):
        rows_chosen(unlike("text and numbers"), "sex != 'M'")


@pytest.mark.parametrize("way", WAYS)
def test_it_stops_where_the_other_coding_would_leave_a_site_no_row(way):
    with pytest.raises(InputError, match="'1', '2' at site 'c'"):
        rows_chosen(unlike("codes"), "sex == 0", **WAYS[way])
    sites = unlike("unit") | {"d": cohort(3, 200)}
    with pytest.raises(InputError, match="may choose other rows"):
        rows_chosen(sites, "creat < 5", **WAYS[way])


@pytest.mark.parametrize("way", WAYS)
def test_the_advice_settles_it(way):
    men = sum(int(frame["sex"].sum()) for frame in three_sites().values())
    assert rows_chosen(unlike("codes"), "sex == 1", recode=["c:sex:1=0,2=1"], **WAYS[way]) == men
    sites = unlike("unit")
    high = sum(int((frame["creat"] > 1.2).sum()) for frame in sites.values())
    assert rows_chosen(sites, "creat > 1.2", distinct_levels=["creat"], **WAYS[way]) == high


@pytest.mark.parametrize("way", WAYS)
def test_sites_that_differ_honestly_are_not_stopped(way):
    sites = three_sites()
    sites["a"]["age"] += 14
    for name, women in zip("abc", "FFW", strict=True):
        sites[name]["sex"] = sites[name]["sex"].map({0: women, 1: "M"})
        sites[name]["region"] = "north" if name == "a" else "south"
    where = "age >= 55 and sex == 'M' and region != 'east'"
    assert rows_chosen(sites, where, **WAYS[way]) == len(pd.concat(sites).query(where))


def test_value_labels_that_contradict_each_other_stop_a_condition_on_codes(tmp_path):
    files = {}
    for name, labels in (("a", {0: "woman", 1: "man"}), ("b", {0: "man", 1: "woman"})):
        files[name] = tmp_path / f"{name}.sav"
        pyreadstat.write_sav(cohort(ord(name)), files[name], variable_value_labels={"sex": labels})
    with pytest.raises(InputError, match="value labels differ"):
        rows_chosen(files, "sex == 1")
    assert rows_chosen(files, "sex == 'man'") == cohort(ord("a"))["sex"].sum() + (1 - cohort(ord("b"))["sex"]).sum()


def test_a_code_for_missing_among_the_chosen_rows_is_found():
    sites = three_sites()
    sites["a"].loc[:9, "sex"] = 9
    run = simulate(NewtonLogistic(), sites, formula="event ~ age", where="sex != 0", not_missing=["sex=9"])
    assert not [warning for warning in run.report["warnings"] if "'sex'" in warning]
    table = read_table(sites["a"], ColumnOptions(label="event", formula="event ~ age", where="sex != 0"))
    assert [(one.column, one.kind) for one in table.findings] == [("sex", "code")]


def test_what_leaves_of_the_rows_left_out_shows_no_patient():
    frame = cohort(1).assign(ward=["rare"] * 2 + ["x", "y"] * 74)
    options = ColumnOptions(label="event", formula="event ~ sex", where="age < 97 and ward != 'x'")

    def told(oldest):
        frame.loc[0, "age"] = oldest
        return summarise(read_table(frame, options), options)

    assert told(97).origin.condition == told(104).origin.condition
    age, ward = names_only(with_condition_withheld(told(97), 5)).origin.condition
    assert (age.mean, ward.values) == (None, {"x": None, "y": None})
    assert age.rows == 128  # of 150, so that the chosen ones cannot be subtracted


@pytest.mark.parametrize("form", ["dta", "parquet", "frame", "widened", "printed"])
def test_a_bound_holds_for_32_bit_numbers(form, tmp_path):
    frame = cohort(1).assign(hba1c=np.resize([6.0, 6.1, 6.2, 5.9, 6.1], 150))
    narrow, path = frame.astype({"hba1c": np.float32}), tmp_path / f"a.{form}"
    source = {"frame": narrow, "widened": narrow.astype({"hba1c": float})}.get(form, path)
    if form == "dta":
        narrow.to_stata(path, write_index=False)
    if form == "parquet":
        narrow.to_parquet(path)
    if form == "printed":
        narrow.to_csv(path, index=False, float_format="%.8g")
    for where in ("hba1c >= 6.1", "hba1c == 6.1", "hba1c < 6.1", "hba1c <= 5.9", "hba1c in [6.1, 6.2]"):
        table = read_table(source, ColumnOptions(label="event", formula="event ~ hba1c", where=where))
        np.testing.assert_array_equal(table.column("hba1c").values, frame.query(where)["hba1c"])


def test_short_decimals_come_back_from_32_bits_and_true_values_stay():
    random = np.random.default_rng(0)
    for decimals in range(1, 6):
        true = random.uniform(-9, 9, 2000).round(decimals)
        blurred = true.astype(np.float32).astype(float)
        assert are_blurred(blurred)
        np.testing.assert_array_equal(as_decimals(blurred), true)
    whole = np.array([1_700_000_001.0, 999_999.0, 0.0, np.nan, -12345.67])
    np.testing.assert_array_equal(as_decimals(whole), whole)
    measured = random.normal(size=2000)
    for tiny in (5 + measured * 1e-8, 6.1 + measured * 1e-7):
        np.testing.assert_array_equal(as_decimals(tiny), tiny)
    assert not are_blurred(measured)
    assert not are_blurred(measured.astype(np.float32).astype(float))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("days_in_unit", [1, 7, 12, 365])
def test_a_time_in_another_unit_is_noticed(days_in_unit, masked):
    sites = three_sites()
    for seed, frame in enumerate(sites.values()):
        frame["time"] = np.random.default_rng(seed).exponential(400, len(frame))
    sites["c"]["time"] /= days_in_unit
    warnings = describe(sites, formula="~ age", label="event", time="time", masked=masked).report["warnings"]
    assert any("Is the unit different" in warning for warning in warnings) == (days_in_unit > 1)


@pytest.mark.parametrize("way", WAYS)
def test_haemoglobin_in_another_unit_stops_it_and_a_small_count_does_not(way):
    sites = three_sites()
    for seed, frame in enumerate(sites.values()):
        random = np.random.default_rng(seed)
        frame["hb"] = random.normal(13, 1.5, len(frame)).round(1)
        frame["cylinders"] = random.choice([4, 6, 8] if seed else [4, 5, 6], len(frame))
    assert rows_chosen(sites, "cylinders <= 6", **WAYS[way]) == len(pd.concat(sites).query("cylinders <= 6"))
    sites["c"]["hb"] *= 0.6206
    with pytest.raises(InputError, match="may choose other rows"):
        rows_chosen(sites, "hb < 12", **WAYS[way])


def test_a_site_that_loses_every_row_is_named_unless_it_was_meant_to():
    sites = three_sites()
    sites["a"]["creat"] = np.nan
    frame = pd.concat(sites, names=["site", None]).reset_index(0)

    def warnings(where):
        return simulate(frame, formula="event ~ age", site_column="site", where=where).report["warnings"]

    assert warnings("creat > 1")[0].startswith("No row is left of site 'a'")
    assert warnings("site != 'a'") == []


@pytest.mark.parametrize("way", WAYS)
def test_a_site_without_a_chosen_row_is_told_of_its_own_spelling(way):
    with pytest.raises(InputError, match=r"'female', 'male' at site 'c'.*recode"):
        rows_chosen(unlike("text"), "sex == 'M'", **WAYS[way])


def test_sites_may_each_lack_some_of_many_categories():
    sites = three_sites()
    for frame, wards in zip(sites.values(), ("uvwxy", "uvwz", "tvy"), strict=True):
        frame["ward"] = np.resize(list(wards), len(frame))
    assert rows_chosen(sites, "ward != 'y'") == len(pd.concat(sites).query("ward != 'y'"))
