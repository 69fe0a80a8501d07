"""A paper's counts agree with each other, and it tells of its missing values."""

import numpy as np
import pytest
from kit.follow_ups import follow_ups
from kit.manuscripts import text_of
from kit.paths import KIT_POLICY
from kit.plans import write_plan
from kit.policies import MASKED_ON_TOTALS
from kit.running import command

from dsml_flower import describe, run_plan, simulate
from dsml_flower.analyses.plan.manuscript import writing
from dsml_flower.analyses.plan.manuscript.content import Exhibits, Listing, footnote
from dsml_flower.analyses.plan.manuscript.notes import notes_to_authors
from dsml_flower.analyses.plan.manuscript.subject import subjects_of
from dsml_flower.strategies import Regression

pytestmark = pytest.mark.slow

ROWS = follow_ups((121, 93, 102)).assign(female=lambda rows: 1 * (rows.sex == "F"))
UNDER_A_POLICY = {"site_column": "site", **MASKED_ON_TOTALS}
PLACE = 'files = ["all.csv"]\nsite-column = "site"\nformula = "event ~ sex + age + weight"\n'


def counts_in(results):
    """Return the last table's counts by level, and its notes."""
    table = text_of(results).exhibits.tables[-1]
    return [row.cells[1] for row in table.rows if row.is_indented], footnote(table.notes)


def exact(rows, column):
    return [f"{group.event.sum()}/{len(group)}" for _, group in rows.groupby(column)]


def patients_of(cells):
    return [cell.partition("/")[2] for cell in cells]


def test_a_models_counts_are_those_of_a_description_of_the_same_patients():
    model = simulate(Regression(), ROWS, formula="event ~ arm + female", **UNDER_A_POLICY)
    truth = exact(ROWS, "arm") + exact(ROWS, "female")
    rounded, notes = counts_in({"model": model})
    assert rounded != truth and "the counts are rounded to the nearest 5" in notes

    by_arm = describe(ROWS, formula="event ~ female", by="arm", **UNDER_A_POLICY)
    cells, notes = counts_in({"table": by_arm, "model": model})
    assert cells[:3] == truth[:3] and patients_of(cells) == patients_of(truth)
    assert [cell.partition("/")[0] for cell in cells[3:]] == [cell.partition("/")[0] for cell in rounded[3:]]
    assert "the numbers of events for female are rounded" in notes

    by_outcome = describe(ROWS, formula="~ arm + female", by="event", **UNDER_A_POLICY)
    cells, notes = counts_in({"table": by_outcome, "model": model})
    assert cells == truth and "rounded" not in notes


def test_as_many_other_patients_do_not_lend_their_counts():
    rows = ROWS.assign(half=np.where(ROWS.index % 2, "odd", "even"))
    model = simulate(Regression(), rows, formula="event ~ arm", where="half == 'odd'", **UNDER_A_POLICY)
    others = describe(rows, formula="event ~ arm", where="half == 'even'", **UNDER_A_POLICY)
    assert counts_in({"table": others, "model": model})[0] == counts_in({"model": model})[0]

    both = describe(rows, formula="event ~ arm", by="half", **UNDER_A_POLICY)
    cells, _ = counts_in({"table": both, "model": model})
    assert patients_of(cells) == patients_of(exact(rows[rows.half == "odd"], "arm"))


def test_the_methods_name_a_site_that_lacked_an_imputed_column():
    rows = ROWS.assign(weight=ROWS.weight.where(ROWS.site != "c"))
    model = simulate(Regression(), rows, formula="event ~ weight", impute=2, site_column="site")
    assert "No value of weight was recorded at Oslo. We imputed" in text_of({"main": model}, {"site=c": "Oslo"}).text


@pytest.mark.parametrize(("further", "settings"), [("age", {"impute": 5}), ("(1 | site)", {})])
def test_an_effect_in_a_subgroup_with_its_own_df_is_near_that_of_a_refit(further, settings):
    rows = ROWS.assign(age=ROWS.age.where(ROWS.index % 6 > 0), treated=1 * (ROWS.arm == "B"))

    def fit(reference):
        formula = f"days ~ treated * sex + {further}"
        strategy = Regression(reference={"sex": reference})
        return simulate(strategy, rows, formula=formula, family="gaussian", site_column="site", **settings)

    tables = text_of({"main": fit("F")}).exhibits.tables
    assert "smaller of their degrees of freedom" in footnote(tables[1].notes)
    assert tables[1].rows[1].cells[1] in tables[0].rows[2].cells
    cell = tables[1].rows[2].cells[1].replace("\N{MINUS SIGN}", "-").replace(" to", "")
    refit = next(row for row in fit("M").report["coefficients"] if row["term"] == "treated")
    expected = [refit[key] for key in ("estimate", "ci_low", "ci_high")]
    assert [float(number.strip("()")) for number in cell.split()] == pytest.approx(expected, abs=1)


@pytest.fixture
def papers(tmp_path, monkeypatch):
    """The papers that plans would write. `weight` has many gaps, and `age` has 2 in women and 20 in men."""
    written = []
    monkeypatch.setattr(writing, "write_paper", lambda paper, folder: written.append(paper) or [])
    monkeypatch.chdir(tmp_path)
    rows = ROWS.assign(weight=ROWS.weight.where(ROWS.index % 5 > 0))
    for sex, n_gaps in (("F", 2), ("M", 20)):
        rows.loc[rows[rows.sex == sex].dropna().index[:n_gaps], "age"] = np.nan
    rows.to_csv("all.csv", index=False)
    return written


def test_a_plan_of_complete_cases_is_told_how_to_count_its_gaps(papers, tmp_path):
    def notes(paper):
        blocks = notes_to_authors(subjects_of(paper, Exhibits()), paper)
        return " ".join(item for block in blocks if isinstance(block, Listing) for item in block.items)

    plan = PLACE + "[describe.table1]\n[fit.main]\n"
    run_plan(write_plan(tmp_path, plan), out="out")
    assert "complete-cases = false" in notes(papers[-1])

    plan += "[describe.gaps]\ncomplete-cases = false"
    results = run_plan(write_plan(tmp_path, plan), out="judged", policy=KIT_POLICY, masked=True)
    assert "STROBE" not in notes(papers[-1]) and not results.warnings
    table = text_of({part.name: part.report for part in papers[-1].parts}).exhibits.tables[-1]
    assert [row.cells[1] for row in table.rows if row.cells[0] == "Missing"] == ["22", "64"]


def test_complete_cases_that_differ_by_a_few_in_one_group_are_told_a_way_out(papers, tmp_path):
    def check(top):
        analyses = '[describe.table1]\nby = "sex"\n[fit.complete]\ncomplete-cases = true\nunadjusted = true\n[fit.main]'
        plan = write_plan(tmp_path, f"{PLACE}impute = 2\n{top}\n{analyses}")
        return command("plan", plan, "--check", "--policy", KIT_POLICY, "--masked")

    refusal = check("").err
    assert "same values of 'weight'" in refusal and "few gaps in `required`" in refusal
    assert check('required = ["age"]').status == 0
