"""Files as people save them, the patients in them, and what their owner is told."""

import gzip
import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from kit.private_tables import private_options

from dsml_flower.site.site import CACHE_NAME, Reading
from dsml_flower.site.site_file import site_from
from dsml_flower.support.errors import InputError
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.options import Guard
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.reading import read_table

STATED = {"label": "y", "bounds": {"dose": (0, 10)}, "levels": {"sex": ["F", "M"], "y": [0, 1]}}
CLEAN = pd.DataFrame({"dose": [1.5, 2.125, np.nan, 30], "sex": ["F", "M", "M", None], "y": [0, 1, 1, 0]})


def read(source, file_format=None, patient=None, at_a_site=True, **settings):
    guard = Guard() if at_a_site else None
    return read_table(source, private_options(**STATED | settings), file_format, guard, PatientSettings(column=patient))


def assert_is_clean(table):
    np.testing.assert_array_equal(table.column("dose").values, [1.5, 2.125, np.nan, 10])
    assert table.column("sex").values.tolist() == [0, 1, 1, -1]
    assert table.labels.values.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "dose,sex,y\n1.5,F,0\n2.125,M,1\nNA,M,1\n30,,0",
        "\ufeffDose;SEX;y\r\n1,5;f;0,0\r\n2,125; m ;1,0\r\n.;M.;1\r\n30;;0\r\n;;\r\n\x1a",
        'sep=;\n"dose";"sex";"y";\n"1.5"; "F" ;0.0;\n2.125;M;1.0;\n;M;+1;\n3e1;NULL;0;\n',
        'Our study,,\nExported,2024-01-01\n\n# a "b, c, d\n,dose,sex,y\n1,"1,5",F,0\n2,"2,125",M,1\n3,,M,1\n4,30,,0\n',
        "dose\tsex\ty\n1.5\tF\t0\n# a remark\n2.125\tM\t1\n\tM\t1\n30\t\t0\nTotal\t\t1\n",
        "dose,sex,y,\n1.5,F,0,a remark\n2.125,M,1\n,M,1,\n30,,0,,\n",
        'dose|sex|y|note\n1.5|F|0|"two\nlines"\n2.125|M|1|"stray\ndose|sex|y|note\n?|M|1|5" a\n30||0|\n1|F\n',
    ],
)
def test_a_text_file_gives_the_clean_table(text, tmp_path):
    (tmp_path / "a.csv").write_text(text, newline="")
    assert_is_clean(read(tmp_path / "a.csv"))


def test_a_packed_file_and_other_encodings(tmp_path):
    text = CLEAN.to_csv(index=False)
    (tmp_path / "a.gz").write_bytes(gzip.compress(text.encode()))
    assert_is_clean(read(tmp_path / "a.gz"))
    (tmp_path / "a.txt").write_text(text, "utf-16")
    assert_is_clean(read(tmp_path / "a.txt", FileFormat(encoding="utf-16")))
    with pytest.raises(InputError, match="not UTF-8 text"):
        read(tmp_path / "a.txt")


def test_frames_pairs_and_arff(tmp_path):
    assert_is_clean(read(CLEAN.astype({"dose": "float32", "sex": "category", "y": "Int64"})))
    assert_is_clean(read((CLEAN[["dose", "sex"]], CLEAN["y"])))
    header = "% a, b\n@relation r\n@attribute dose real\n@attribute sex {F,M}\n@attribute y {0,1}\n@data\n"
    (tmp_path / "a.arff").write_text(header + "1.5,F,0\n2.125,M,1\nabc,F,0\n?,M,1\n30,?,0\n")
    assert_is_clean(read(tmp_path / "a.arff"))


@pytest.mark.slow
def test_binary_files(tmp_path):
    import pyreadstat

    CLEAN.to_parquet(tmp_path / "a.parquet")
    CLEAN.to_excel(tmp_path / "a.xlsx", startrow=2)
    coded = CLEAN.assign(sex=[1, 2, 2, np.nan], dose=[1.5, 2.125, 99, 30])
    labels = {"sex": {1: "F", 2: "M"}, "dose": {99: "Refused"}, "y": {0: "alive", 1: "dead"}}
    pyreadstat.write_sav(coded, tmp_path / "a.sav", variable_value_labels=labels)
    pyreadstat.write_dta(coded, tmp_path / "a.dta", variable_value_labels=labels)
    pyreadstat.write_xport(CLEAN, tmp_path / "a.xpt")
    pyreadstat.write_por(CLEAN, tmp_path / "a.por")
    for path in tmp_path.iterdir():
        assert_is_clean(read(path))


def test_without_a_header_the_settings_give_the_columns(tmp_path):
    settings = {"label": "2", "bounds": {"1": (0, 10)}, "levels": {"2": [0, 1]}}
    (tmp_path / "a.csv").write_text("1.5,0,7,7\n2,1\n")
    table = read(tmp_path / "a.csv", FileFormat(no_header=True), **settings)
    assert (table.origin.offered, table.column("1").values.tolist()) == (("1", "2"), [1.5, 2])
    (tmp_path / "a.svm").write_text("0 1:1.5 9:1\n1 2:4\n")
    table = read(tmp_path / "a.svm", **settings | {"label": "y", "levels": {"y": [0, 1]}})
    assert (table.origin.offered, table.column("1").values.tolist()) == (("y", "1"), [1.5, 0])


def test_a_study_cannot_make_a_header_of_a_row(tmp_path):
    (tmp_path / "a.csv").write_text("name,town,y\nSmith,Leeds,yes\n")
    with pytest.raises(InputError, match="no column 'yes'"):
        read(tmp_path / "a.csv", label="yes", bounds=None, levels=["Smith=a", "Leeds=a"])
    (tmp_path / "a.csv").write_text("Smith,54,yes\n")
    with pytest.raises(InputError, match="looks like data") as refusal:
        read(tmp_path / "a.csv", label="yes")
    assert "Smith" not in refusal.value.unspelled_public


def test_a_site_reads_cell_by_cell_whatever_else_the_options_say():
    options = replace(private_options(**STATED), columns=("dose",))
    assert read_table(CLEAN.assign(dose=[1, 2, "x", 3]), options, guard=Guard()).n_rows == 4


def test_a_real_site_reads_by_its_own_settings_and_keeps_the_table_between_messages(tmp_path):
    CLEAN.assign(dose=["1.5", "2.125", "-9", "30"], who=list("aabc"), secret=1).to_csv(tmp_path / "a.csv")
    own = 'file = "a.csv"\npatient = "who"\ndrop = ["secret", "column 1"]\nmissing = ["dose=-9"]'
    (tmp_path / "site.toml").write_text(f'name = "a"\nout = "."\n[data]\n{own}\n')
    site = site_from(tmp_path / "site.toml", in_consortium=False)
    reading = Reading(private_options(**STATED), None, lambda key, compute: compute(), lambda names: None)
    first = site.load(reading).table
    assert (tmp_path / CACHE_NAME).exists()
    again = site.load(reading).table
    assert_is_clean(again)
    assert (again.origin.offered, again.patient_numbers.tolist()) == (("dose", "sex", "y"), [0, 0, 1, 2])
    assert again.doubts == first.doubts != ()


def test_gaps_and_unlisted_values_are_kept_or_left_out_row_by_row():
    frame = pd.DataFrame(
        {"dose": [1, "x", 3, 4, 5, 6], "sex": ["F", "F", "?", "U", "M", "M"], "y": [0, 1, 1, 0, 2, None]}
    )
    assert read(frame, strategy="additive").column("sex").values.tolist() == [0, 0, -1, 2]
    assert read(frame, formula="y ~ dose + sex").column("dose").values.tolist() == [1]
    assert read(frame, strategy="describe").n_rows == 6
    assert read(frame, levels={"sex": ["F"]}, positive=["1"]).labels.values.tolist() == [0, 1, 1, 0, 0]
    assert read(frame, levels={"sex": ["F"]}, positive=["1"], negative=["2"]).labels.values.tolist() == [1, 1, 0]


def test_the_condition_sees_values_after_recodes_and_before_clipping():
    frame = pd.DataFrame({"dose": ["<1", "99", "30", "20"], "sex": ["w", "M", "M", "F"], "y": 1})
    settings = {"recode": ["dose:<1=0.5", "sex:w=F,F=M"], "missing": ["99"]}
    table = read(frame, where="dose > 25 or sex == 'f' or is.na(dose)", **settings)
    np.testing.assert_array_equal(table.column("dose").values, [0.5, np.nan, 10])


def test_a_listed_level_is_no_gap():
    assert read(CLEAN.assign(sex="NA"), levels={"sex": ["EU", "NA"], "y": [0, 1]}).column("sex").values.min() == 1


@pytest.mark.parametrize(
    ("settings", "patients"),
    [
        ({}, [0, 0, 1, 2]),
        ({"group": "family", "patient": False}, [0, 1, 1, 1]),
        ({"patient": "id"}, [0, 1, 2, 2]),
        ({"patient": "PatientID", "recode": ["PatientID:1=2"], "missing": ["PatientID=1"]}, [0, 0, 1, 2]),
    ],
)
def test_the_owner_names_the_patient_or_else_the_study_or_else_a_name(settings, patients):
    frame = CLEAN.assign(id=[1, 2, 3, 3], PatientID=["1", "1.0", None, None], family=list("abbb"))
    assert read(frame, **settings).patient_numbers.tolist() == patients


def test_an_index_may_name_the_patient_and_the_owner_may_say_that_nothing_does():
    frame = CLEAN.assign(mrn=[5, 5, 6, 7])
    assert read(frame.set_index("mrn")).patient_numbers.tolist() == [0, 0, 1, 2]
    assert read(frame, patient=False).patient_numbers is None
    assert "mrn" not in read(frame).origin.offered
    with pytest.raises(InputError, match="is taken to name its patients"):
        read(frame, where="mrn == 5")
    with pytest.raises(InputError, match="names another column as the patient"):
        read(frame.assign(visit=range(4)), patient="mrn", group="visit")


def test_only_the_owner_is_told_what_was_not_read_as_written(caplog):
    frame = pd.DataFrame({"dose": ["<1", "500", "2", "3"] * 5, "sex": "w", "y": 1, "visit_id": list(range(10)) * 2})
    logger = logging.getLogger("flwr")
    logger.addHandler(caplog.handler)
    try:
        table = read(frame, positive=["0"])
    finally:
        logger.removeHandler(caplog.handler)
    assert [doubt.split(". ")[0] for doubt in table.doubts] == [
        "In column 'dose', 5 of 20 cells hold no number and count as missing, such as '<1'",
        "In column 'dose', 5 of 20 cells hold a number outside 0:10 and are clipped, such as '500'",
        "In column 'sex', 20 of 20 cells hold none of its ⟦levels⟧, such as 'w', and count as '(other)'",
        "⟦positive⟧ matches no cell of 'y', which holds '1'.",
        "Column 'visit_id' looks like an identifier, and rows with one value of it count as several patients",
    ]
    assert {record.name for record in caplog.records} == {"flwr.dsml_site"}
    assert table.origin == read(frame[:0], positive=["0"]).origin


def test_a_number_with_either_mark_is_read_by_its_bounds_or_else_doubted(tmp_path):
    (tmp_path / "a.csv").write_text("dose;sex;y\n1.250;F;0\n1,250;F;1\n")
    assert read(tmp_path / "a.csv", bounds={"dose": (100, 5000)}).column("dose").values.tolist() == [1250, 1250]
    table = read(tmp_path / "a.csv", bounds={"dose": (0, 5000)})
    assert "such as '1.250', which is read as 1.25" in table.doubts[0]
    table = read(tmp_path / "a.csv", FileFormat(decimal="comma"), bounds={"dose": (0, 5000)})
    assert (table.column("dose").values.tolist(), table.doubts) == ([1250, 1.25], ())


@pytest.mark.parametrize("row", ["1.234,F,0", "1.234;F;0", "1,234;F;0", "1.234\tF\t0"])
def test_a_fraction_just_below_its_bounds_is_clipped_and_not_taken_for_thousands(row, tmp_path):
    (tmp_path / "a.csv").write_text(row[-2].join(CLEAN) + f"\n{row}\n")
    assert read(tmp_path / "a.csv", bounds={"dose": (2, 2000)}).column("dose").values.tolist() == [2]


def test_a_label_without_its_levels_raises_no_doubt_about_the_rows():
    assert read(CLEAN[:3], levels={"sex": ["F", "M"]}).doubts == ()
