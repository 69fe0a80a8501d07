"""A mixed model shows no tiny site, no small group and no patient, and a site's own effects only if it may."""

import numpy as np
import pandas as pd
import pytest
from kit.clustered import clustered
from kit.consortium import Members
from kit.marked_patient import MARKS, OTHER_SECRET, SECRET, Study, marked_table, run_series
from kit.policies import MASKED_ON_TOTALS
from kit.reader import sums_that_follow, texts_that_follow
from kit.running import command

from dsml_flower import InputError, RunError, load_model, simulate
from dsml_flower.clients import Policy
from dsml_flower.strategies import Regression

FEW_SITES = (30, 45, 60, 35)
OWN_RULES = {"policy": Policy(), "masked": False}
EXPOSED = "Among fewer than 20 sites"


def fit(rows, formula="y ~ arm + (1 | site)", by_site=False, se=None, **settings):
    settings = {"site_column": "centre", "family": "gaussian", **MASKED_ON_TOTALS} | settings
    return simulate(Regression(by_site=by_site, se=se), rows, formula=formula, **settings)


def withheld_at(run):
    return {line["site"] for line in run.report["mixed_model"]["site_effects"] if line["effect"] is None}


def test_a_tiny_site_among_few_stops_the_study_before_any_value_is_summed(tmp_path):
    rows = clustered((*FEW_SITES, 3))
    with pytest.raises(RunError, match=EXPOSED) as few:
        fit(rows, audit=tmp_path)
    assert "SumColumns" not in (tmp_path / "c04" / "audit.jsonl").read_text()
    with pytest.raises(RunError) as none:
        fit(rows.assign(age=rows.age.mask(rows.centre == "c04")), "y ~ arm + age + (1 | site)")
    assert str(none.value) == str(few.value)


def test_a_few_patients_in_a_held_back_part_or_one_arm_expose_their_site():
    rows = clustered((*FEW_SITES, 12))
    assert fit(rows).report["rows_flow"]["analysed"] == len(rows)
    with pytest.raises(RunError, match=EXPOSED):
        fit(rows, cv=3)
    rows.loc[rows.index[-8:], "arm"] = "control"
    with pytest.raises(RunError, match=EXPOSED):
        fit(rows, "y ~ arm + (arm | site)")


@pytest.mark.slow
def test_tiny_and_empty_sites_hide_among_many_and_withhold_their_effects():
    rows = clustered((1, 3, 1, 2, 2, 3, *range(12, 26)))
    rows.loc[rows.centre == "c00", "age"] = np.nan
    with pytest.raises(RunError, match="However many the sites are"):
        fit(rows, "y ~ arm + age + (arm | site)")
    formula = "falls ~ arm + age + (1 | site)"
    run = fit(rows, formula, by_site=True, family="poisson")
    unguarded = fit(rows, formula, policy=None, masked=False, family="poisson")
    assert run.report["random_effects"][0]["sd"] == pytest.approx(unguarded.report["random_effects"][0]["sd"], rel=1e-4)
    assert run.report["mixed_model"]["groups"][0]["groups"] == 20
    assert {"c00", "c01"} < withheld_at(run)
    assert 6 <= len(withheld_at(run)) < 14
    # Along a column of the sites themselves, the effects that are shown would give the others away.
    rows["teaching"] = rows.centre.isin(["c01", "c05", "c06", "c07"]).map({True: "yes", False: "no"})
    assert len(withheld_at(fit(rows, formula + " + teaching", by_site=True, family="poisson"))) == 20


def test_a_site_with_few_events_keeps_its_effect_and_so_do_two_others():
    rows = clustered((*FEW_SITES, 50, 40))
    rows.loc[rows.centre == "c02", "ill"] = (np.arange(60) < 2).astype(int)
    assert withheld_at(fit(rows, "ill ~ arm + (1 | site)", by_site=True, family=None)) == {"c02", "c00", "c03"}


@pytest.mark.parametrize("policy", [MASKED_ON_TOTALS, OWN_RULES])
def test_a_small_ward_among_few_is_refused(policy):
    rows = clustered(FEW_SITES)
    rows["ward"] = rows.centre + np.where(np.arange(len(rows)) % 3, "a", "b")
    assert fit(rows, "y ~ arm + (1 | ward)", **policy).report["mixed_model"]["groups"][0]["groups"] == 8
    rows.loc[:1, "ward"] = "isolation"
    with pytest.raises(RunError, match="a group of 'ward' has fewer patients") as refusal:
        fit(rows, "y ~ arm + (1 | ward)", **policy)
    assert "isolation" not in str(refusal.value)


def test_the_rules_count_the_groups_of_a_patient_as_one_patient_each():
    rows = clustered((3, 3, 3), visits=20).rename(columns={"patient_id": "who"})
    with pytest.raises(RunError, match="min-rows"):
        fit(rows, "y ~ visit + (1 | who)")


def test_a_term_that_changes_within_a_few_patients_is_refused():
    rows = clustered((12, 12, 12), visits=3)
    rows.loc[[0, 6, 42], "arm"] = "drug"
    with pytest.raises(RunError, match="in 'arm', fewer patients than that differ within the groups of 'patient_id'"):
        fit(rows, "y ~ arm + (1 | patient_id)")


@pytest.mark.parametrize(
    ("group", "policy"),
    [
        ("patient_id", MASKED_ON_TOTALS),
        pytest.param("patient_id", OWN_RULES, marks=pytest.mark.slow),
        pytest.param("site", MASKED_ON_TOTALS, marks=pytest.mark.slow),
    ],
)
def test_one_patient_may_not_decide_a_term_within_groups(group, policy):
    rows = clustered((30,) * 6, visits=3)
    random = np.random.default_rng(0)
    groups = rows.patient_id if group == "patient_id" else rows.centre
    rows["level"] = pd.factorize(groups)[0] % 6 * 10 + random.normal(0, 0.001, len(rows))
    rows.loc[0, "level"] += 10
    assert fit(rows, "y ~ level", group="patient_id", **policy).report["rows_flow"]["analysed"] == len(rows)
    with pytest.raises(RunError, match=r"max-leverage.*'level'"):
        fit(rows, f"y ~ level + (1 | {group})", group="patient_id", se="model", **policy)


@pytest.mark.slow
def test_a_cohort_that_would_lose_rows_without_a_group_names_that_column(tmp_path):
    rows = clustered(FEW_SITES).assign(
        ward=lambda rows: (rows.index % 3).to_series(index=rows.index).mask(rows.index < 9)
    )
    fit(rows, "y ~ arm", audit=tmp_path / "audit").save(tmp_path / "first")
    with pytest.raises((InputError, RunError), match=r"a value of 'ward'\. That cannot be imputed"):
        fit(rows, "y ~ arm + (1 | site:ward)", audit=tmp_path / "audit", cohort=str(tmp_path / "first"))


@pytest.mark.slow
@pytest.mark.parametrize(("sizes", "answer"), [(FEW_SITES, 0), ((*FEW_SITES, 3), 2)])
def test_check_agrees_with_the_gate(sizes, answer, tmp_path):
    clustered(sizes).to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "site.toml").write_text("[policy]\nmin-sites-in-total = 3\n")
    flags = ("--site-column", "centre", "--formula", "ill ~ arm + (1 | site)", "--policy", tmp_path / "site.toml")
    checked = command("check", tmp_path / "rows.csv", *flags)
    fitted = command("fit", tmp_path / "rows.csv", *flags, "--out", tmp_path / "out")
    assert checked.status == answer
    assert bool(fitted.status) == bool(answer) == (EXPOSED in " ".join(checked.out.split()))


@pytest.mark.slow
@pytest.mark.parametrize("mark", ["oldest", "alone at a site", "visits"])
def test_no_figure_of_a_series_of_mixed_models_is_the_marked_patients(mark, tmp_path):
    random_term = "(1 | site/patient)" if mark == "visits" else "(1 | site)"
    series = [
        Study("gaussian", f"cd4 ~ sex + {random_term}", {"by_site": True}),
        Study("gaussian", "cd4 ~ sex"),
        Study("gaussian", f"cd4 ~ sex + {random_term}", {"where": "age < 97"}),
    ]
    seed = MARKS.index(mark)
    twins = [
        run_series(marked_table(mark, seed, secret, tiny_site=False).assign(**_jitter(mark)), series, tmp_path / name)
        for name, secret in (("first", SECRET), ("twin", OTHER_SECRET))
    ]
    assert (twins[0][0].folder is None) == (mark == "alone at a site")
    assert twins[0][2].folder is None
    assert not sums_that_follow(*twins, SECRET, OTHER_SECRET)
    assert not texts_that_follow(*twins, SECRET, OTHER_SECRET)


def _jitter(mark):
    """A patient's visits have one cd4, which would leave no residual. The marked patient's stay as they are."""
    if mark != "visits":
        return {}
    return {"cd4": lambda rows: rows.cd4 + ~rows.marked * np.random.default_rng(0).normal(0, 30, len(rows)).round(4)}


@pytest.mark.slow
def test_in_a_consortium_each_site_sees_only_its_own_effects(tmp_path):
    rows = clustered((30, 45, 60), visits=2)
    tables = {name: table.drop(columns="centre") for name, table in rows.groupby("centre")}
    flags = ("--formula", "y ~ arm + visit + (1 | site/patient_id)", "--family", "gaussian", "--by-site")
    with Members(tmp_path, tables) as members:
        assert "still waiting for approval" in members.fit(*flags).err
        (request,) = members.status("c00")["pending"]
        assert "predicted effects" in str(request)
        members.approve()
        assert members.fit(*flags).status == 0
        report = members.report()
    alone = fit(rows, flags[1], by_site=True, policy=None, masked=False)
    assert [line["sd"] for line in report["random_effects"]] == pytest.approx(
        [line["sd"] for line in alone.report["random_effects"]], rel=1e-4
    )
    (own_report,) = (tmp_path / "c00").rglob("report.json")
    effects = pd.read_json(own_report, typ="series")["mixed_model"]["site_effects"]
    assert [line["site"] for line in effects] == ["c00"]
    own_copy = load_model(own_report.with_name("model.npz"))
    assert own_copy.predict(rows.head()) == pytest.approx(alone.model.predict(rows.head(), site="c00"), rel=1e-4)
