"""The Word file, read back and held to the analyses' own reports."""

import html
import io
import math
import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from kit.follow_ups import follow_ups
from kit.manuscripts import paper_of, table_with, written
from kit.policies import MASKED_ON_TOTALS
from kit.word_markup import faults_for_word
from PIL import Image

from dsml_flower import describe, evaluate, simulate
from dsml_flower.analyses.plan.manuscript.numbers import MINUS, p_value
from dsml_flower.analyses.plan.manuscript.writing import write_paper
from dsml_flower.report.blocks import Chart, Paragraph, Table
from dsml_flower.report.section import Section
from dsml_flower.strategies import Regression
from dsml_flower.support.notices import Notice

pytestmark = pytest.mark.slow

NAMES = {
    "event": "death",
    "days": "follow-up (days)",
    "age": "age (years)",
    "arm": "treatment",
    "arm=A": "placebo",
    "arm=B": "low dose",
    "arm=C": "high dose",
    "sex=F": "female",
    "sex=M": "male",
    "site=a": "Leeds",
}
SURVIVAL = {"site_column": "site", "time": "days"}


def rows_of_patients():
    return follow_ups((260, 150, 190))


def with_interval(row, key, units=1):
    ratio, low, high = (row[name] ** units for name in (key, "ci_low", "ci_high"))
    return f"{ratio:.2f} ({low:.2f} to {high:.2f})"


def cited(manuscript):
    """Return the first authors of the references, having checked that the text cites each in turn."""
    paragraphs = manuscript.document.paragraphs
    runs = [run for paragraph in paragraphs for run in paragraph.runs if run.style.name == "Citation Number"]
    entries = [paragraph.text for paragraph in paragraphs if paragraph.style.name == "List Number"]
    assert [int(number) for run in runs for number in run.text.split(",")] == list(range(1, len(entries) + 1))
    assert not re.search(r"\([A-Za-z ,-]+, \d{4}\)", manuscript.paper), "a citation has no reference"
    return {entry.split()[0] for entry in entries}


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    rows = rows_of_patients()
    rows["rare"] = np.where(rows.index % 45 == 0, "yes", "no")
    shared = SURVIVAL | MASKED_ON_TOTALS | {"where": "age >= 45"}
    table = describe(rows, by="arm", formula="event ~ age + sex + rare", **shared)
    formula = "event ~ arm + sex + spline(age, 3) + stage"
    fit = simulate(
        Regression(unadjusted=True), rows, family="cox", formula=formula, effect="arm", times=[1000], **shared
    )
    report = replace(fit._contents, warnings=[Notice.general("Mind ⟦entry⟧.", owner_text="It quotes a cell.")])
    results = {"table1": table, "main": report}
    manuscript = written(tmp_path_factory.mktemp("trial"), results, NAMES, "A trial", warnings=("Of the plan.",))
    return manuscript, table.report, fit.report


def test_the_models_table_has_the_reports_figures(trial):
    manuscript, _, report = trial
    rows = table_with(manuscript, "Cox proportional hazards regression of death")
    coefficients = {row["term"]: row for row in report["coefficients"]}
    counts = {(row["column"], row["level"]): row for row in report["level_counts"]}
    patients = rows_of_patients().query("age >= 45")
    for name, column, level in (("Low dose", "arm", "B"), ("High dose", "arm", "C"), ("Male", "sex", "M")):
        expected = coefficients[f"{column}={level}"]
        assert rows[name]["Adjusted hazard ratio (95% CI)"] == with_interval(expected, "hazard_ratio")
        assert rows[name]["Unadjusted hazard ratio (95% CI)"] == with_interval(expected["unadjusted"], "hazard_ratio")
        at_level = patients[patients[column] == level]
        # Table 1 has each level's patients exactly, and each arm's events.
        events = at_level.event.sum() if column == "arm" else counts[column, level]["events"]
        assert rows[name]["Events/patients"] == f"{events}/{len(at_level)}"
    assert rows["Placebo"]["Adjusted hazard ratio (95% CI)"] == "1 (reference)"
    joint = next(test["p_value"] for test in report["wald_tests"] if test["term"] == "arm")
    assert rows["Treatment"]["P value"] == f"{p_value(joint)}*"
    assert with_interval(coefficients["arm=B"], "hazard_ratio").replace("(", "(95% CI ")[:-1] in manuscript.paper

    risks = table_with(manuscript, "Standardised risk of death by 1,000 days")
    risk = next(row for row in report["effects"] if (row["level"], row["measure"]) == ("C", "mean"))
    assert risks["High dose"]["Risk (95% CI)"].startswith(f"{risk['estimate']:.1%} ({100 * risk['ci_low']:.1f} to ")


def test_table_one_withholds_what_the_report_does(trial):
    manuscript, report, _ = trial
    rows = table_with(manuscript, "Characteristics of the patients, by treatment")
    lines = {(line["column"], line["level"], line["statistic"]): line for line in report["table1"]}
    sizes = lines["", None, "rows"]["values"]
    women = lines["sex", "F", "count"]["values"]
    assert rows["Female"][f"Placebo (n={sizes[1]})"] == f"{women[1]} ({women[1] / sizes[1]:.0%})"
    withheld = lines["rare", "yes", "count"]["withheld"]
    assert any(withheld)
    for cell, is_withheld in zip(list(rows["Yes"].values())[1:], withheld, strict=False):
        assert bool(re.fullmatch(r"withheld|\d+ to \d+", cell)) == is_withheld
    assert "A figure is withheld where" in manuscript.paper


def test_the_text_is_a_papers(trial):
    manuscript, _, _ = trial
    paper = manuscript.paper
    assert paper.count("Patients were eligible if age was at least 45 years.") == 1
    assert paper.count("secure aggregation, so") == 1
    assert not re.search(r"arm=|sex=|spline\(|\w ~|--|`|⟦|\.json|\.html|[ (]-\d", paper)
    assert {"Kaplan", "Cox", "Efron", "Grambsch", "Durrleman", "Bonawitz"} <= cited(manuscript)
    assert not {"Rubin", "Fine", "Firth", "DeLong"} & cited(manuscript)
    captions = re.findall(r"^(?:Table|Figure) S?\d+(?=\. )", paper, re.MULTILINE)
    results = paper.partition("\nResults\n")[2].partition("\nReferences\n")[0].lower()
    assert set(re.findall(r"(?:table|figure) s?\d+", results)) == {caption.lower() for caption in captions}
    for warning in ("Warning: Mind `entry`.", "Warning: Of the plan."):
        assert warning in manuscript.notes and warning in manuscript.page
    assert "quotes a cell" not in manuscript.notes + manuscript.page


def test_the_file_is_set_as_a_journal_asks(trial):
    manuscript, _, _ = trial
    document = manuscript.document
    for table in document.tables:
        assert table.rows[0]._tr.xpath("w:trPr/w:tblHeader")
        assert all(row._tr.xpath("w:trPr/w:cantSplit") for row in table.rows)
    assert "PAGE" in document.sections[0].footer._element.xml
    properties = document.core_properties
    assert (properties.title, properties.author, properties.last_modified_by) == ("A trial", "", "")
    files = sorted((manuscript.folder / "figures").iterdir())
    assert len(files) == len(document.inline_shapes) >= 4
    for shape, path in zip(document.inline_shapes, files, strict=True):
        assert shape._inline.docPr.get("descr")
        assert Image.open(io.BytesIO(path.read_bytes())).width / shape.width.inches >= 299.9


def test_the_markup_is_in_the_order_that_word_demands(trial):
    assert not faults_for_word(trial[0].folder / "manuscript.docx")


def test_the_page_has_the_same_tables_and_fetches_nothing(trial):
    manuscript, _, _ = trial
    page = html.unescape(manuscript.page)
    for rows in manuscript.tables.values():
        assert all(f">{cell}<" in page for row in rows for cell in row)
    addresses = set(re.findall(r'(?:href|src)="(?!#|data:)([^"]*)"', page))
    assert addresses == {"./table1/report.html", "./main/report.html", "manuscript.docx"}
    assert all(f'id="{anchor}"' in page for anchor in re.findall(r'href="#([^"]*)"', page))
    assert "What left the sites" in page and ">Leeds<" in page


def test_imputation_and_propensity_weights(tmp_path):
    rows = rows_of_patients().query("arm != 'C'")
    rows.loc[rows.index % 7 == 0, "age"] = np.nan
    settings = {"formula": "event ~ arm", "propensity": "arm ~ age + sex", "impute": 3, "site_column": "site"}
    fit = simulate(Regression(), rows, levels={"arm": ["A", "B"]}, **settings)
    table = describe(rows, by="arm", formula="~ age + sex", weights="weight", site_column="site")
    manuscript = written(tmp_path, {"weighted": table, "main": fit}, NAMES)

    estimate = next(row for row in fit.report["coefficients"] if row["term"] == "arm=B")
    printed = table_with(manuscript, "Logistic regression of death")["Low dose"]
    assert printed["Weighted odds ratio (95% CI)"] == with_interval(estimate, "odds_ratio")
    assert printed["FMI"] == f"{estimate['fmi']:.2f}"
    upper, _, *balance = next(rows for caption, rows in manuscript.tables.items() if "Balance" in caption)
    assert upper == ["", *["Before weighting"] * 3, *["After weighting"] * 3]
    age = next(line for line in fit.report["propensity"]["balance"] if line["term"] == "age")
    differences = [f"{age[when]['difference']:z.2f}".replace("-", MINUS) for when in ("before", "after")]
    assert balance[0][::3] == ["Age (years)", *differences]
    assert list(table_with(manuscript, "Missing values")["Age"].values())[1].startswith(f"{rows.age.isna().sum()} (")
    share = rows.weight[rows.sex == "F"].sum() / rows.weight.sum()
    assert list(table_with(manuscript, "Weighted characteristics")["Female"].values())[1] == f"{share:.0%}"
    assert not faults_for_word(tmp_path / "manuscript.docx")
    assert {"van", "Rubin", "Barnard", "Rosenbaum", "Austin", "Kish"} <= cited(manuscript)


def test_a_risk_score_can_be_computed_from_its_equation(tmp_path):
    rows = rows_of_patients()
    fit = simulate(Regression(), rows, formula="event ~ age + sex", site_column="site", cv="sites")
    validation = evaluate(fit.model, follow_ups((200, 200), seed=1), site_column="site")
    manuscript = written(tmp_path, {"score": fit, "outside": validation}, NAMES)

    auc = "{auc:.3f} ({auc_low:.3f} to {auc_high:.3f})".format(**fit.report["validation"]["overall"])
    assert list(table_with(manuscript, "Performance of the model")["AUC"].values())[1] == auc
    assert table_with(manuscript, "Performance at each site")["Leeds"]["Patients"] == "260"
    assert "Age, per 10 years" in table_with(manuscript, "Logistic regression")
    text = manuscript.paper.replace(MINUS, "-").replace("+ ", "+").replace("- ", "-")
    intercept, age, male = map(float, re.search(r"LP = (\S+)\n +(\S+) . age\n +(\S+) . \[sex = male\]", text).groups())
    patient = rows.query("sex == 'M'").head(1)
    risk = 1 / (1 + math.exp(-(intercept + age * patient.age.item() + male)))
    assert risk == pytest.approx(fit.model.predict_proba(patient)[0, 1])
    assert {"DeLong", "Vickers", "Steyerberg", "Hartung"} <= cited(manuscript)


def test_a_mixed_model(tmp_path):
    rows = follow_ups((60,) * 6)
    rows["score"] = rows.age / 10 + rows.site.map(ord) + np.random.default_rng(0).normal(size=len(rows))
    fit = simulate(Regression(), rows, family="gaussian", formula="score ~ age + (1 | site)", site_column="site")
    manuscript = written(tmp_path, {"mixed": fit})
    cell = table_with(manuscript, "Random effects")["SD of the intercept"]["Estimate (95% CI)"]
    assert float(cell.split()[0]) == pytest.approx(fit.report["random_effects"][0]["sd"], abs=0.05)
    assert "'age'" in manuscript.notes.partition("Printed names")[2]


def test_a_subgroup_is_told_from_the_cohort(tmp_path):
    rows = rows_of_patients()
    everyone = describe(rows, formula="~ age", site_column="site", where="age >= 45")
    women = describe(rows, formula="~ age", site_column="site", where="(age >= 45) and (sex == 'F')")
    paper = written(tmp_path, {"everyone": everyone, "women": women}, NAMES).paper
    assert "Patients were eligible if age was at least 45 years. In descriptive analysis 2, we included only" in paper
    n_women = ((rows.age >= 45) & (rows.sex == "F")).sum()
    assert f"Table 2 describes the {n_women} patients in whom sex was female." in paper


class Wide(Section, name="test.manuscript.Wide"):
    is_broken: bool = False

    def blocks(self, report):
        if self.is_broken:
            raise ValueError("no blocks")
        yield Paragraph("A plugin's own words.")
        yield Table(["column", *(f"h{index}" for index in range(30))], [["age", *[-1.5] * 30]], "Spread")
        yield Chart("Trend", {"_one": [(0, 1), (1, 2)], "$two$": [(0, 2), (1, 1)]})


@pytest.mark.filterwarnings("error::UserWarning")  # as matplotlib's, on a missing glyph
def test_users_text_stays_text(tmp_path):
    markup = "<script>x</script> & {{ 7 * 7 }}"
    field = r'{ INCLUDETEXT "a.docx" } $\frac{$'
    long = "a very long name " * 30
    names = {
        "age": f"{markup}\x00\x1b\ud800\uffff",
        "arm=A": field,
        "arm=B": "低用量\U00013000",
        "arm=C": long,
        "sex": "جنس",
    }
    rows = rows_of_patients()
    table = describe(rows, by="arm", formula="event ~ age", **SURVIVAL)
    report = simulate(Regression(), rows, formula="event ~ arm + age + sex", site_column="site")._contents
    report = replace(report, sections=[*report.sections, Wide(), Wide(is_broken=True)])
    manuscript = written(tmp_path, {"a": table, "b": report}, names, f"{markup}\x0b{long}")

    assert rf"{markup}\x00\x1b\ud800\uffff" in manuscript.paper and field in manuscript.paper
    assert re.search(r"\[\d\] 低用量", manuscript.paper), "a label that no font can draw is under its figure"
    assert "<script" not in manuscript.page and "{{ 7 * 7 }}" in manuscript.page
    with zipfile.ZipFile(tmp_path / "manuscript.docx") as package:
        fields = re.findall(r"<w:instrText[^>]*>(\w+)", package.read("word/document.xml").decode())
        assert set(fields) == {"SEQ"}
        assert not any(str(tmp_path).encode() in package.read(name) for name in package.namelist())

    assert not faults_for_word(tmp_path / "manuscript.docx")
    assert "A plugin's own words." in manuscript.paper and "Wide is missing" in manuscript.notes
    assert manuscript.paper.count(f"{MINUS}1.500") == 30
    room = max(
        section.page_width - section.left_margin - section.right_margin for section in manuscript.document.sections
    )
    for grid in manuscript.document.tables:
        assert 0.99 * sum(column.width for column in grid.columns) < room
        assert min(column.width.pt for column in grid.columns) > 20

    (tmp_path / "figures" / "mine.png").write_bytes(b"")
    write_paper(paper_of({"a": describe(rows, site_column="site")}), tmp_path)
    assert sorted(path.name for path in (tmp_path / "figures").iterdir()) == ["figure-1.png", "mine.png"]
