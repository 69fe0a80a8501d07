"""Numbers, names and conditions as a journal prints them."""

import pytest

from dsml_flower.analyses.plan.manuscript import numbers
from dsml_flower.analyses.plan.manuscript.capitals import opening
from dsml_flower.analyses.plan.manuscript.conditions import criteria_in_words, criteria_of
from dsml_flower.analyses.plan.manuscript.methods.references import Citations
from dsml_flower.analyses.plan.manuscript.names import Names
from dsml_flower.analyses.plan.manuscript.units import per

NAMES = {
    "AGE": "age (years)",
    "bmi": "body mass index (BMI)",
    "hb": "haemoglobin, g/dL",
    "sex=F": "female",
    "a:b": "ratio",
    "a:b=1:2": "half",
    "dose=<=5": "low",
    "smoker=1.0": "smoker",
}


def with_signs(text):
    return text.replace("-", numbers.MINUS).replace("*", numbers.TIMES)


@pytest.mark.parametrize(
    ("figures", "printed"),
    [
        ((1.0712, 0.8449, 1.3511), "1.07 (0.84 to 1.35)"),
        ((1.00031, 1.00012, 1.00049), "1.0003 (1.0001 to 1.0005)"),
        ((0.0312, 0.0041, 0.236), "0.031 (0.0041 to 0.24)"),
        ((35.2, 4.1, 1302.7), "35.20 (4.10 to 1,303)"),
        ((3e7, 1e-9, None), ">10,000 (<0.0001 to >10,000)"),
        ((1.002,), "1.002"),
    ],
)
def test_a_ratio_can_be_told_from_its_limits(figures, printed):
    assert numbers.ratio(*figures) == printed


def test_other_numbers():
    assert numbers.difference(-3.456, -5.01, 0.004) == with_signs("-3.5 (-5.0 to 0.0)")
    assert numbers.difference(-0.001, -1.5, 1.5).startswith("0.0 ")
    assert numbers.difference(2e-9, 1e-9, 3e-9).startswith(with_signs("2.00*10⁻⁹"))
    assert [numbers.percent(count / 40) for count in (17, 23)] == ["43%", "58%"]
    assert numbers.risk(0.125, 0.101, 0.152) == "12.5% (10.1 to 15.2)"
    assert [numbers.percent(share) for share in (0, 0.002, 0.34, 0.999, 1)] == ["0%", "<1%", "34%", ">99%", "100%"]
    assert [numbers.p_value(p) for p in (0.0009, 0.001, 0.049, 0.58, 1)] == [
        "<0.001",
        "0.001",
        "0.049",
        "0.58",
        ">0.99",
    ]
    assert numbers.in_sentence("1.07 (0.84 to 1.35)", 1e-5) == "1.07 (95% CI 0.84 to 1.35; P<0.001)"


@pytest.mark.parametrize(
    ("term", "printed"),
    [
        ("age", "age (years)"),
        ("sex=F:age", "sex: female * age"),
        ("spline(age, knots=[40, 60, 80])=60", "age: 60 years"),
        ("I(age^2)", "age²"),
        ("log(hb + 1)", "log(haemoglobin + 1)"),
        ("C(sex)=F", "sex: female"),
        ("a:b=1:2:bmi", "ratio: half * body mass index (BMI)"),
        ("dose=<=5", "dose: low"),
        ("smoker", "smoker: smoker"),
        ("wt-loss", "wt-loss"),
    ],
)
def test_a_line_gets_its_printed_names(term, printed):
    names = Names(NAMES, ["age", "sex", "wt-loss"], [("a:b", "1:2")])
    assert names.line(term) == printed.replace("*", numbers.TIMES)


def test_only_a_plain_word_gets_a_capital():
    words = ("age (years)", "eGFR", "wt_loss", "κ chain", "log(x)", "")
    assert list(map(opening, words)) == ["Age (years)", *words[1:]]
    assert opening("age²") == "Age²"


@pytest.mark.parametrize(
    ("given", "in_sentence", "step", "in_row"),
    [
        ("Age, years", "age", "per year", "Age, years"),
        ("BMI (kg/m²)", "BMI", "per kg/m²", "BMI (kg/m²)"),
        ("eGFR, mL/min/1.73 m²", "eGFR", "per mL/min/1.73 m²", "eGFR, mL/min/1.73 m²"),
        ("Ejection Fraction (%)", "ejection fraction", "per percentage point", "Ejection fraction (%)"),
        ("Follow-up (Days)", "follow-up", "per day", "Follow-up (days)"),
        ("Stage (pathological)", "stage (pathological)", "per unit", "Stage (pathological)"),
        ("Race, Black/other", "race, Black/other", "per unit", "Race, Black/other"),
        ("History of Crohn's disease", "history of Crohn's disease", "per unit", "History of Crohn's disease"),
        *((name, name, "per unit", name) for name in ("Charlson index", "Leeds", "Child-Pugh class", "New York Heart")),
    ],
)
def test_a_name_reads_well_however_it_is_written(given, in_sentence, step, in_row):
    names = Names({"x": given})
    assert (names.bare("x"), per(1, names.unit("x")), opening(names.column("x"))) == (in_sentence, step, in_row)


def test_a_site_keeps_its_capital():
    names = Names({"site=a": "Regional Hospital", "sex=F": "Female"})
    assert (names.site("a"), names.site("Rural"), names.level("sex", "F")) == ("Regional Hospital", "Rural", "female")


def test_only_a_column_that_is_named_for_its_ones_reads_as_no_and_yes():
    levels = [(column, level) for column in "abcd" for level in "01"] + [("c", "2")]
    names = Names({"a": "Diabetes", "b": "Sex", "c": "Exercise"}, levels=levels)
    assert [names.contrast(column, "1", "0") for column in "abcd"] == [
        "diabetes (yes versus no)",
        "sex (1 versus 0)",
        "exercise (1 versus 0)",
        "d (1 versus 0)",
    ]


def test_a_condition_in_words():
    where = "18 <= age < 80 and (sex == 'F' or smoker == 1) and not is.na(hb)"
    assert criteria_in_words(criteria_of(where), Names(NAMES)) == (
        "age was at least 18 years and age was below 80 years and (sex was female or smoker was smoker) and "
        "haemoglobin was recorded"
    )


def test_references_are_numbered_as_they_are_first_cited():
    citations = Citations()
    texts = ["We used Efron's method and a log-rank test.", "It had Efron's method too (Kish, 1965)."]
    assert citations.paragraph(texts).sentences == [(texts[0], "1,2"), ("It had Efron's method too.", "3")]
    assert [entry.split()[0] for entry in citations.entries] == ["Efron", "Mantel", "Kish"]
