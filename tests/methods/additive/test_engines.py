"""An additive model is the same on every engine, and at sites that restart, or have few rows or none."""

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members, done
from kit.hospitals import write_sites
from kit.paths import KIT_POLICY
from kit.policies import MASKED_ON_TOTALS, ON_TOTALS
from kit.running import command, study_on

from dsml_flower import load_model, simulate
from dsml_flower.site import workspace
from dsml_flower.strategies import Additive
from dsml_flower.tables.agreement import columns as agreed_columns
from dsml_flower.tables.design import Design

pytestmark = pytest.mark.slow

STUDIES = {
    "classes": {"label": "died", "class_weight": "balanced"},
    "measurement": {"label": "cost", "family": "gaussian", "weights": "weight"},
    "count": {"label": "falls", "family": "poisson", "exposure": "years"},
    "survival": {"label": "died", "family": "cox", "time": "days"},
}
PREDICTORS = ["age", "dose", "ward"]


def patients(n_rows, seed):
    random = np.random.default_rng(seed)
    age = random.integers(30, 90, n_rows)
    dose = random.normal(size=n_rows).round(2)
    ward = random.choice(["east", "north", "west"], n_rows)
    score = ((age - 60) / 25) ** 2 + dose * (ward == "west") - 1
    years = random.uniform(1, 3, n_rows).round(2)
    return pd.DataFrame(
        {
            "age": age,
            "dose": dose,
            "ward": ward,
            "died": 1 * (score + random.logistic(size=n_rows) / 2 > 0),
            "cost": (100 * score + random.normal(500, 50, n_rows)).round(2),
            "falls": random.poisson(years * np.exp(score / 2)),
            "years": years,
            "days": np.ceil(300 * random.exponential(np.exp(-score))),
            "weight": random.uniform(0.5, 2, n_rows).round(2),
        }
    )


SITES = {name: patients(n_rows, seed) for seed, (name, n_rows) in enumerate({"a": 300, "b": 200, "c": 100}.items())}
NEW_ROWS = patients(50, seed=9)


def sites_for(study, sites=SITES):
    columns = [*PREDICTORS, *(value for value in study.values() if value in NEW_ROWS)]
    return {name: rows[columns] for name, rows in sites.items()}


def fitted(study, sites=SITES, **settings):
    return simulate(Additive(), sites_for(study, sites), jobs=1, **(study | MASKED_ON_TOTALS | settings))


def scores(model):
    return model.decision_function(NEW_ROWS)


@pytest.mark.parametrize("name", ["measurement", "survival"])
def test_a_site_that_keeps_nothing_between_trips_gives_the_same_model(name, monkeypatch):
    kept = fitted(STUDIES[name])
    monkeypatch.setattr(workspace, "MAX_BYTES", 0)
    assert np.array_equal(scores(fitted(STUDIES[name]).model), scores(kept.model))


@pytest.mark.parametrize("name", ["classes", "count"])
@pytest.mark.filterwarnings("ignore:The model was fitted to the rows where")
def test_sites_of_two_patients_and_of_none_change_only_the_last_digits(name):
    dealt = SITES | {"a": SITES["a"][2:], "tiny": SITES["a"][:2], "none": patients(20, 5).assign(age=10)}
    run = fitted(STUDIES[name], dealt, where="age > 18")
    np.testing.assert_allclose(scores(run.model), scores(fitted(STUDIES[name]).model), atol=1e-6)


def test_a_server_app_gives_the_simulations_model(tmp_path):
    study = STUDIES["count"]
    run = study_on(sites_for(study), Additive(), policy=ON_TOTALS, out=tmp_path, masked=True, **study)
    np.testing.assert_allclose(scores(run.model), scores(fitted(study).model), atol=1e-9)


def test_check_rehearses_it_at_one_site(tmp_path):
    file, *_ = write_sites(tmp_path, sites_for(STUDIES["survival"]))
    study = "--strategy", "additive", "--label", "died", "--family", "cox", "--time", "days"
    shown = command("check", file, *study, "--policy", KIT_POLICY, "--verbose")
    assert shown.status == 0, shown.err
    assert "the errors in each cell" in " ".join(shown.out.split())


def test_a_consortium_says_what_leaves_and_gives_the_simulations_model(tmp_path):
    study = STUDIES["measurement"]
    flags = "--strategy", "additive", "--label", "cost", "--family", "gaussian", "--weights", "weight"
    with Members(tmp_path, sites_for(study)) as members:
        members.fit(*flags)
        (request,) = members.status("a")["pending"]
        details = " ".join(done("site", "status", tmp_path / "a", request["id"], "--verbose").split())
        members.approve()
        shown = members.fit(*flags)
        assert shown.status == 0, shown.err
        sent = {words for line in members.audit("a") for words in line.get("only_as_totals", ())}
    assert "the errors in each cell, which give its events or total outcome" in sent
    assert "They give the outcomes of small groups of patients" in details
    assert [words for words in sent if words not in details] == []
    np.testing.assert_allclose(scores(load_model(tmp_path / "results")), scores(fitted(study).model), atol=1e-9)


def test_a_category_of_many_levels_is_never_made_one_hot(monkeypatch):
    n_rows, n_levels = 6000, 600
    random = np.random.default_rng(0)
    codes = np.arange(n_rows) % n_levels
    table = pd.DataFrame({"code": np.char.add("c", codes.astype(str)), "died": random.binomial(1, 0.2 + codes % 2 / 2)})
    encoded_rows = [0]
    encode = Design.encode

    def noting(design, table):
        encoded_rows.append(table.n_rows)
        return encode(design, table)

    monkeypatch.setattr(Design, "encode", noting)
    monkeypatch.setattr(agreed_columns, "_LARGE_MATRIX", 1000)
    run = simulate(Additive(), table, label="died", categorical=["code"], sites=3, **MASKED_ON_TOTALS)
    assert max(encoded_rows) <= 200  # The gate looks at a sample.
    assert "memory" not in str(run.report["warnings"])
