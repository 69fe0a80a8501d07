"""What a study fits when it is given only a label."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest
from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp
from kit.consortium import Members
from kit.hospitals import hospitals, write_sites
from kit.paths import KIT_POLICY
from kit.running import command, study_on
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from dsml_flower import FederatedClassifier, InputError, server_app_for, simulate
from dsml_flower.clients import Policy, add_handlers
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import LandmarkSVM
from dsml_flower.tables.typing.measurements import is_measurement

POLICY_FLAGS = ("--policy", KIT_POLICY, "--masked")


def pressures(sizes=(150, 120, 130), decimals=0):
    sites = {}
    for seed, (name, rows) in enumerate(zip(("bern", "leeds", "oslo"), sizes, strict=True)):
        random = np.random.default_rng(seed)
        age, bmi = random.normal(60, 10, rows).round(1), random.normal(27, 4, rows).round(1)
        sbp = (80 + 0.5 * age + bmi + random.normal(0, 12, rows)).round(decimals)
        sites[name] = pd.DataFrame({"age": age, "bmi": bmi, "sbp": sbp})
    return sites


def assert_is_least_squares(report, sites):
    pooled = pd.concat(sites.values())
    expected = LinearRegression().fit(pooled[["age", "bmi"]], pooled["sbp"])
    estimates = [row["estimate"] for row in report["coefficients"]]
    np.testing.assert_allclose(estimates, [expected.intercept_, *expected.coef_], rtol=1e-6)
    assert (report["settings"]["strategy"], report["settings"]["family"]) == ("newton", "gaussian")
    assert "'sbp' was taken for a measurement" in report["warnings"][0]


def assert_is_an_additive_model_of_a_measurement(report):
    assert (report["settings"]["strategy"], report["settings"]["family"]) == ("auto", "gaussian")
    assert report["auto"]["delivered"] == "additive"
    assert report["validation"]["overall"]["rmse"] == pytest.approx(12, rel=0.15)
    assert "'sbp' was taken for a measurement" in report["warnings"][0]


def counted(values):
    return pd.Series(values).astype(str).value_counts().to_dict()


@pytest.mark.slow
def test_unlike_sites_do_as_well_as_the_pooled_svm_and_send_no_row():
    random = np.random.default_rng(0)
    X = random.normal(size=(1700, 4))
    y = (X[:, 0] * X[:, 1] + X[:, 2] + random.normal(0, 0.5, len(X)) > 0.5).astype(int)
    cases, controls = np.flatnonzero(y[:700]), np.flatnonzero(1 - y[:700])
    parts = {"cases": cases[3:], "controls": controls[7:], "one": controls[:1], "tiny": [*cases[:3], *controls[1:7]]}
    run = simulate({name: (X[rows], y[rows]) for name, rows in parts.items()})
    scaler = StandardScaler().fit(X[:700])
    pooled = SVC().fit(scaler.transform(X[:700]), y[:700]).score(scaler.transform(X[700:]), y[700:])
    assert (run.report["strategy"], run.report["rows_disclosed"]) == ("auto", 0)
    assert np.mean(run.model.predict(X[700:]) == y[700:]) > pooled - 0.01


@pytest.mark.slow
def test_python_calls_have_the_commands_default():
    sites = hospitals((60, 60))
    assert study_on(sites, None, policy=Policy()).report["strategy"] == "auto"
    rows = sites["bern"]
    estimator = FederatedClassifier(sites=2).fit(rows.drop(columns="label"), rows["label"])
    assert estimator.run_.report["strategy"] == "auto" and hasattr(estimator, "predict_proba")
    with pytest.raises(InputError, match="needs the sites' data"):
        simulate(LandmarkSVM(), label="label")


@pytest.mark.parametrize(
    ("decimals", "flags"),
    [
        (2, ("--label", "sbp", "--se", "model")),
        (0, ("--formula", "sbp ~ .", *POLICY_FLAGS)),
        (0, ("--formula", "sbp ~ age + bmi", "--cv", "3")),
        (1, ("--label", "sbp", "--strategy", "newton")),
    ],
)
def test_a_regression_of_a_measurement_is_least_squares_and_the_saved_study_repeats_that(tmp_path, decimals, flags):
    sites = pressures(decimals=decimals)
    shown = command("fit", *write_sites(tmp_path, sites), *flags, "--out", tmp_path)
    assert shown.status == 0 and (shown.out + shown.err).count("'sbp' was taken for a measurement") == 1
    assert_is_least_squares(json.loads((tmp_path / "report.json").read_text()), sites)
    saved = tomllib.loads((tmp_path / "study.toml").read_text())
    assert (saved["strategy"], saved["family"], "C" in saved) == ("newton", "gaussian", False)
    assert command("fit", "--study", tmp_path / "study.toml", "--out", tmp_path / "again").status == 0
    assert (tmp_path / "again" / "model.npz").read_bytes() == (tmp_path / "model.npz").read_bytes()


@pytest.mark.parametrize("flags", ["--strategy dsvm", "--strategy landmark-svm", "--C 10", "--class-weight balanced"])
def test_a_study_that_asks_for_classes_is_stopped_at_a_measurement(tmp_path, flags):
    shown = command("fit", *write_sites(tmp_path, pressures()), "--label", "sbp", *flags.split(), "--out", tmp_path)
    assert shown.status == 2 and "--family gaussian" in shown.err and "--categorical" in shown.err


def test_numbers_that_are_said_to_be_classes_stay_classes(tmp_path):
    sites = {name: rows.assign(sbp=rows["sbp"].clip(125, 150)) for name, rows in pressures().items()}
    files = write_sites(tmp_path, sites)
    assert "was taken for a measurement" in command("check", *files, "--label", "sbp").out
    flags = ("--label", "sbp", "--categorical", "sbp", "--strategy", "one-shot-sgd", "--out", tmp_path)
    assert command("fit", *files, *flags).status == 0
    assert len(json.loads((tmp_path / "report.json").read_text())["classes"]) == 26
    assert command("evaluate", tmp_path / "model.npz", *files, "--out", tmp_path / "scores").status == 0


def test_one_sites_finding_decides_and_costs_no_site():
    sites = pressures((150, 9, 8))
    assert_is_least_squares(simulate("newton", sites, label="sbp").report, sites)
    report = study_on(
        sites, "newton", label="sbp", min_sites=2, policy=Policy(min_rows=1, max_hessian_columns_per_row=1)
    ).report
    assert_is_least_squares(report, sites)


def test_a_deployed_study_without_a_strategy_fits_a_measurement(tmp_path):
    sites, client = pressures(), ClientApp()
    add_handlers(client, lambda context: sites[context.node_config["site"]])
    (tmp_path / "study.toml").write_text("label = 'sbp'\nexpected-sites = ['bern', 'leeds', 'oslo']")
    context = Context(1, 0, {}, RecordDict(), {"out": str(tmp_path / "out")})
    with task_identity():
        server_app_for(tmp_path / "study.toml")(EmbeddedGrid(client, [{"site": name} for name in sites]), context)
    assert_is_an_additive_model_of_a_measurement(json.loads((tmp_path / "out" / "report.json").read_text()))


@pytest.mark.slow
def test_a_consortium_fits_a_measurement_only_once_that_fit_is_approved(tmp_path):
    sites = pressures()
    with Members(tmp_path, sites) as members:
        assert "still waiting for approval" in members.fit("--label", "sbp", "--strategy", "newton").err
        members.approve()
        shown = members.fit("--label", "sbp", "--strategy", "newton")
        assert "'sbp' was taken for a measurement" in shown.err and "still waiting for approval" in shown.err
        assert not any("hessians" in line.get("discloses", ()) for line in members.audit("bern"))
        members.approve()
        shown = members.fit("--label", "sbp", "--strategy", "newton")
        assert shown.status == 0, shown.err
        assert any("hessians" in line.get("discloses", ()) for line in members.audit("bern"))
        assert_is_least_squares(members.report(), sites)


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (lambda random: random.normal(130, 15, 2000).round(), True),
        (lambda random: random.integers(18, 90, 500), True),
        (lambda random: random.lognormal(12, 0.5, 300).round(-3), True),
        (lambda random: random.normal(size=12), True),
        (lambda random: np.append(random.normal(500, 110, 600).round(-1), [333, 417]), True),
        (lambda random: random.normal(37, 0.25, 300).round(1), True),
        (lambda random: (random.exponential(5, 300) * (random.random(300) < 0.4)).round(2), True),
        (lambda random: random.geometric(0.15, 3000), True),
        (lambda random: random.integers(10, size=500), False),
        (lambda random: random.integers(100, size=60), False),
        (lambda random: random.poisson(3, 500), False),
        (lambda random: random.choice([0.5, 1.0, 1.5, 2.5], 200), False),
        (lambda random: random.choice(random.choice(np.arange(100, 999), 30), 900), False),
        (lambda random: [f"{code:04}" for code in random.integers(100, 140, 500)], False),
        (lambda random: [f"g{code}" for code in random.integers(40, size=60)], False),
    ],
)
def test_measurements_are_told_from_classes(draw, expected):
    assert is_measurement("outcome", counted(draw(np.random.default_rng(0)))) is expected


def test_codes_by_name_and_skewed_shares_of_numbered_classes_are_no_measurement():
    random = np.random.default_rng(0)
    assert not is_measurement("icd9_code", counted(random.uniform(250, 430, 300).round(1)))
    for classes in (26, 40, 100):
        for _ in range(20):
            rows = random.multinomial(1000, random.dirichlet(np.full(classes, 0.5)))
            assert not is_measurement("letter", {str(at + 1): count for at, count in enumerate(rows) if count})
