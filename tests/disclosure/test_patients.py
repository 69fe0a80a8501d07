"""One patient's visits count as one patient."""

import numpy as np
import pandas as pd
import pytest
from flwr.clientapp import ClientApp
from kit.running import command

from dsml_flower import describe, run_study, simulate
from dsml_flower.clients import Policy, add_handlers
from dsml_flower.disclosure.summaries import withheld_summary, without_thin_columns
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import LandmarkSVM
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.tables.agreement.patient_summary import in_patients
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.trainers.clusters import cluster_means

RARE = "huntington"
REGIMES = {"own rules": "", "rules for the total": "min-sites-in-total = 3"}


@pytest.fixture
def visits():
    """At each of three sites, 40 patients with 3 visits. One more has 12, and a diagnosis of their own."""
    random = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "patient": [f"P{number:03}" for number in range(121)],
            "age": random.integers(30, 80, 121),
            "dx": [RARE, *random.choice(["asthma", "copd"], 120)],
            "site": ["a", *np.repeat(["a", "b", "c"], 40)],
        }
    )
    frame = people.loc[np.repeat(people.index, [12, *[3] * 120])].reset_index(drop=True)
    sbp = random.normal(130, 15, len(frame)).round()
    return frame.assign(sbp=sbp, died=(random.random(len(frame)) < 0.4).astype(int))


@pytest.fixture
def policy_file(tmp_path):
    def write(patient="", policy=""):
        (tmp_path / "site.toml").write_text(f"[data]\n{patient}\n[policy]\n{policy}\n")
        return tmp_path / "site.toml"

    return write


def read(frame, patient=None, **options):
    settings = PatientSettings(column=patient, protected=True)
    return read_table(frame, ColumnOptions(label="died", **options), patient_settings=settings)


@pytest.mark.parametrize(
    "settings",
    [{}, {"drop": "patient"}, {"where": "sbp > 150"}, {"group": "visit"}, {"numeric": "patient"}],
    ids=str,
)
def test_a_site_whose_identifier_repeats_answers_nothing(visits, settings):
    visits["visit"] = range(1000, 1000 + len(visits))
    with pytest.raises(RunError, match=r"'patient' looks like an identifier that repeats.*patient = false"):
        describe(visits, formula="~ age", site_column="site", policy=Policy(), **settings)


@pytest.mark.parametrize(
    "patient, settings", [('patient = "patient"', {}), ("patient = false", {}), ("", {"group": "patient"})]
)
def test_each_way_out_of_that_refusal_works(visits, policy_file, patient, settings):
    run = simulate(visits, formula="died ~ age", site_column="site", policy=policy_file(patient), **settings)
    assert sum(site["rows"] for site in run.report["sites"]) == len(visits)


def test_a_real_site_does_not_name_the_column_that_repeats(visits):
    sites = {
        name: rows.drop(columns="site").rename(columns={"patient": "mrn"}) for name, rows in visits.groupby("site")
    }

    def study(**how):
        app = add_handlers(ClientApp(), lambda context: sites[context.node_config["site"]], **how)
        with task_identity():
            grid = EmbeddedGrid(app, [{"site": name} for name in sites])
            return run_study(grid, LandmarkSVM(rounds=2), label="died", expected_sites=3, drop="mrn")

    with pytest.raises(RunError, match="one of its columns looks like an identifier") as refused:
        study()
    assert "mrn" not in str(refused.value)
    assert study(patient="mrn").model.columns == ["age", "dx", "sbp"]


@pytest.mark.parametrize(
    "name, values, repeats",
    [
        ("patient_id", ["X7"] * 60, True),
        ("patient", [*range(100, 159), 100], True),
        ("USUBJID", [f"S-{row // 20}" for row in range(60)], True),
        ("kid", [1 + row // 3 for row in range(60)], True),
        ("patient", [0, 1] * 30, False),
        ("subject", ["maths", "art", "music"] * 20, False),
        ("pt", [11 + row * 7 % 20 for row in range(60)], False),
        ("child", [60.5 + row % 14 for row in range(60)], False),
        ("centre", [1 + row // 3 for row in range(60)], False),
        ("provider_id", [row % 15 for row in range(60)], False),
        ("STUDYID", ["TRIAL01"] * 60, False),
        ("race_concept_id", [8500 + row % 10 for row in range(60)], False),
    ],
)
def test_which_columns_are_taken_for_a_repeating_identifier(name, values, repeats):
    frame = pd.DataFrame({name: values, "age": np.arange(60) * 37 % 61 + 20.5, "died": [0, 1] * 30})
    assert read(frame, formula="died ~ age").repeating_identifier == (name if repeats else None)


def test_a_number_for_each_visit_does_not_hide_the_patients_own(visits):
    assert read(visits.assign(id=range(5000, 5372)), formula="died ~ age").repeating_identifier == "patient"


@pytest.mark.parametrize("regime", REGIMES)
@pytest.mark.parametrize("patient, flags", [('patient = "patient"', ()), ("", ("--group", "patient"))])
def test_nothing_names_one_patients_diagnosis(visits, policy_file, tmp_path, regime, patient, flags):
    visits.to_csv(tmp_path / "visits.csv", index=False)
    done = command(
        *("describe", tmp_path / "visits.csv", "--site-column", "site", "--formula", "~ age + sbp", "--by", "dx"),
        *("--policy", policy_file(patient, REGIMES[regime]), "--out", tmp_path / "out", *flags),
    )
    assert done.status == 0, done.err
    assert "asthma" in done.out
    assert RARE not in done.out + done.err + "".join(path.read_text() for path in (tmp_path / "out").iterdir())


def test_a_summary_withholds_by_patients(visits):
    lone = visits.dx == RARE
    frame = visits.assign(died=lone.astype(int), grade=np.where(lone, 2, visits.age % 2), cd4=visits.sbp.where(lone))
    table, options = read(frame, "patient"), ColumnOptions(label="died")
    summary = summarise(table, options)
    sent = withheld_summary(summary, 5, patients=in_patients(summary, table, options))
    columns = {column.name: column for column in sent.columns}
    assert list(columns["dx"].levels) == ["asthma", "copd"]
    assert list(columns["grade"].codes) == ["0", "1"]
    assert (columns["cd4"].mean, sent.labels) == (None, {"0": None})
    assert without_thin_columns(table, 5).columns["cd4"].missing().all()


def test_the_patient_column_changes_no_standard_error(visits, policy_file):
    def errors(patient, **settings):
        run = simulate(visits, formula="died ~ age + sbp", site_column="site", policy=policy_file(patient), **settings)
        return [line["std_error"] for line in run.report["coefficients"]]

    assert errors('patient = "patient"') == errors("patient = false")
    assert errors('patient = "patient"', group="patient") == errors("", group="patient") != errors("patient = false")


def test_a_finer_group_replaces_neither_the_patients_nor_their_folds(visits):
    table = read(visits.assign(visit=range(len(visits))), "patient", group="visit")
    assert (table.patients(), summarise(table, ColumnOptions()).groups) == (121, len(visits))
    assert pd.Series(Split(count=5).parts(table)).groupby(visits.patient).nunique().max() == 1


def test_folds_keep_a_coarser_group_together_too(visits):
    family = visits.patient.str[:3]
    table = read(visits.assign(family=family), "patient", group="family")
    assert table.patients() == 121
    assert pd.Series(Split(count=5).parts(table)).groupby(family).nunique().max() == 1


@pytest.mark.parametrize(
    "options", [{"formula": "died ~ patient"}, {"where": "patient == 'P000'"}, {"by": "patient"}], ids=str
)
def test_no_study_can_use_the_patient_column(visits, options):
    with pytest.raises(InputError, match="names its patients, and its values go nowhere"):
        read(visits, "patient", **options)


def test_a_wrong_patient_setting_stops_the_site(visits):
    with pytest.raises(InputError, match="names a column that its file lacks"):
        read(visits, "patinet")
    with pytest.raises(InputError, match="has a gap"):
        read(visits.assign(patient=visits.patient.mask(visits.index == 5)), "patient")
    with pytest.raises(InputError, match="or false if none does"):
        read(visits, True)


def test_a_cluster_mean_weighs_five_or_more_patients_alike():
    patients = np.repeat(np.arange(20), [50, *[2] * 19])
    X = np.column_stack([np.eye(20)[patients], np.random.default_rng(0).normal(size=len(patients))])
    zeros = np.zeros(len(X), np.int64)
    shares = cluster_means(X, zeros, zeros, 100, 5, patients).means[:, :20]
    assert len(shares) >= 3
    for of_one_mean in shares:
        members = of_one_mean[of_one_mean > 0]
        assert len(members) >= 5
        assert members == pytest.approx(1 / len(members))


def test_the_patient_column_brings_advice_on_standard_errors_and_no_count_of_rows_as_patients(visits, policy_file):
    frame = visits.assign(days=np.arange(len(visits)) * 37 % 400 + 1)
    policy = policy_file('patient = "patient"')
    report = describe(frame, formula="died ~ age", time="days", site_column="site", policy=policy).report
    assert any("names patients who have several rows" in warning for warning in report["warnings"])
    assert report["follow_up"]["patients"] in (None, 121)
