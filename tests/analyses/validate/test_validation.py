import numpy as np
import pandas as pd
import pytest
from flwr.app import RecordDict
from kit.hospitals import hospitals, patients
from kit.running import study_on
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from dsml_flower import InputError, simulate
from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.evaluation.verdicts import verdict
from dsml_flower.models.tally import Comparison, Tally
from dsml_flower.protocol import wire
from dsml_flower.protocol.score_messages import Evaluation
from dsml_flower.strategies import DSVM, CascadeSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD
from dsml_flower.support.serialisation.arrays import unstack
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.rows.splitting import Split

EVERY = [DSVM(), DSVM(row_free=True), EnsembleSVM(), CascadeSVM(), LandmarkSVM(), OneShotSGD(), NewtonLogistic()]
every_strategy = pytest.mark.parametrize("strategy", EVERY, ids=lambda strategy: strategy.strategy_name())


def parts_of(frame, **split):
    return Split(**split).parts(read_table(frame, ColumnOptions(label="label")))


def out_of_fold(table, y, C):
    numbers = [name for name in table.select_dtypes("number") if name not in ("part", "label")]
    steps = [(make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler()), numbers)]
    steps += [(OneHotEncoder(drop="first" if np.inf == C else None), ["ward"])] * ("ward" in table)
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression(C=C, solver="newton-cholesky", tol=1e-11))
    scores = np.empty((len(table), len(set(y))))
    for part in set(table["part"]):
        held = (table["part"] == part).to_numpy()
        scores[held] = model.fit(table[~held], y[~held]).predict_proba(table[held])
    return scores


def assert_equal_to_scikit_learn(found, y, scores):
    predicted = scores.argmax(axis=1)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, predicted), abs=1e-12)
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y, predicted), abs=1e-12)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, scores), abs=1e-7)
    if scores.shape[1] > 2:
        assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, scores, multi_class="ovr"), abs=1e-9)
        return
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, scores[:, 1]), abs=1e-9)
    curve = [[point[key] for point in found["calibration"]] for key in ("observed", "predicted")]
    np.testing.assert_allclose(curve, calibration_curve(y, scores[:, 1], n_bins=10), atol=1e-7)


def check_five_folds(sites, report, classes_of):
    table = pd.concat(frame.assign(site=name, part=parts_of(frame, count=5)) for name, frame in sites.items())
    y = classes_of(table["label"])
    scores = out_of_fold(table, y, np.inf)
    assert_equal_to_scikit_learn(report["validation"]["overall"], y, scores)
    assert [site["name"] for site in report["validation"]["sites"]] == list(sites)
    for site in report["validation"]["sites"]:
        own = (table["site"] == site["name"]).to_numpy()
        assert_equal_to_scikit_learn(site, y[own], scores[own])
    return table, y


@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b", "c")])
def test_cross_validation_equals_scikit_learn_on_the_same_folds(classes):
    sites = hospitals(classes=classes)
    report = simulate(NewtonLogistic(), sites, label="label", cv=5).report
    table, y = check_five_folds(sites, report, lambda labels: np.searchsorted(classes, labels))
    assert [site["name"] for site in report["validation"]["sites"]] == list(sites)
    for site in report["validation"]["sites"]:
        own = (table["site"] == site["name"]).to_numpy()
        alone = np.mean(out_of_fold(table[own], y[own], 1.0).argmax(axis=1) == y[own])
        assert site["own_accuracy"] == pytest.approx(alone, abs=0.012)  # our intercept has a slight penalty


def test_cross_validation_on_the_heart_hospitals_equals_scikit_learn(data_dir):
    files = sorted((data_dir / "heart").glob("*.csv"))
    report = simulate(NewtonLogistic(), files, label="label", positive=[1, 2, 3, 4], missing="chol=0", cv=5).report
    sites = {file.stem: pd.read_csv(file, na_values="?").replace({"chol": {0: np.nan}}) for file in files}
    check_five_folds(sites, report, lambda labels: (labels > 0).to_numpy(int))


@every_strategy
def test_held_back_rows_cannot_change_their_folds_model(strategy):
    def fold_models(sites):
        seen = []

        def watch(message, context, call_next):
            if wire.type_of(wire.unbundle(message.content)[0]) == "study.Evaluate":
                seen.append(RecordDict(dict(message.content)))
            return call_next(message, context)

        study_on(sites, strategy, mods=[watch], policy=UNRESTRICTED, cv=3)
        return unstack(wire.from_record(seen[0]["arrays"]))

    sites, changed = hospitals(), hospitals()
    for frame in changed.values():
        frame.loc[parts_of(frame, count=3) == 1, ["age", "dose", "ward"]] = [500.0, np.nan, "south"]
    for fold, (before, after) in enumerate(zip(fold_models(sites), fold_models(changed), strict=True)):
        assert all(np.array_equal(before[name], after[name]) for name in before) == (fold == 1)


@every_strategy
def test_validation_shares_trips_and_delivers_the_model_of_all_rows(strategy):
    sites, new = hospitals(), patients(50, 9)
    plain, validated = (simulate(strategy, sites, label="label", cv=cv) for cv in (None, 3))
    assert np.array_equal(plain.model.scores(new), validated.model.scores(new))
    folds = [{name: frame[parts_of(frame, count=3) != fold] for name, frame in sites.items()} for fold in range(3)]
    longest = max(plain.report["trips"], *(simulate(strategy, fold, label="label").report["trips"] for fold in folds))
    assert validated.report["trips"] == longest + 1
    assert validated.report["validation"]["overall"]["rows"] == 360


def test_a_row_that_several_folds_send_counts_once():
    report = simulate(EnsembleSVM(C=0.01), hospitals(), label="label", cv=5).report
    assert all(site["rows"] / 2 < site["rows_disclosed"] <= site["rows"] for site in report["sites"])


def test_a_holdout_is_stratified_and_seeded():
    frame = patients(1000, classes=("a", "b", "c"))
    held = parts_of(frame, holdout=0.2) == 0
    assert held.sum() == 200
    assert (frame["label"][held].value_counts() - 0.2 * frame["label"].value_counts()).abs().max() < 1
    assert not np.array_equal(held, parts_of(frame, holdout=0.2, seed=1) == 0)


def test_measures_that_a_site_cannot_have_are_undefined():
    sites = hospitals()
    sites["bern"] = sites["bern"].query("label == 'yes'")
    run = simulate(DSVM(), sites, label="label", holdout=0.3)
    bern = run.report["validation"]["sites"][0]
    assert bern["auc"] is bern["balanced_accuracy"] is bern["log_loss"] is None and bern["own_accuracy"] == 1
    assert "undefined" in str(run)


def test_a_class_that_is_wholly_held_back_counts_as_wrong():
    sites = hospitals()
    sites["bern"].loc[0, "label"] = "maybe"
    overall = simulate(OneShotSGD(), sites, label="label", cv=3).report["validation"]["overall"]
    assert overall["rows"] == 360 and 0.45 < overall["balanced_accuracy"] < 2 / 3 < overall["accuracy"]


def test_a_site_too_small_for_the_folds_is_named():
    with pytest.raises(InputError, match="site 'leeds': it has too few rows"):
        simulate(OneShotSGD(), hospitals((50, 3, 50)), label="label", cv=40)


def test_a_site_with_fewer_rows_than_folds_takes_part():
    run = simulate(OneShotSGD(), hospitals((50, 3, 50)), label="label", cv=5)
    assert run.report["validation"]["overall"]["rows"] == 103


def test_the_verdict_finds_who_gains_and_who_loses():
    random = np.random.default_rng(0)

    def site(rows, sign):
        X = random.normal(size=(rows, 60))
        return X, (sign * X.sum(axis=1) + random.logistic(size=rows) > 0).astype(int)

    sites = {"contrary": site(300, -1), "large": site(3000, 1), "small": site(50, 1)}
    found = simulate(NewtonLogistic(C=1), sites, cv=5).report["validation"]["sites"]
    assert [found[0]["verdict"], found[2]["verdict"]] == ["worse", "better"]
    assert verdict([scored([20, 15, 2, 1])], "accuracy").words == "too few rows to tell"


def scored(*classes):
    """From each class's rows, correct rows, and rows where only the shared or only the own model is right."""
    counts = np.array(classes)
    rows, correct, *only_right = counts.sum(axis=0)
    tally = Tally(
        rows=rows, correct=correct, log_loss=None, by_class=counts[:, :2], bins=np.empty((0, 4)), confusion=None
    )
    return Evaluation.of(tally, Comparison(np.vstack([counts[:, 2:], only_right])))


@pytest.mark.parametrize("rows", [20, 100, 1000])
def test_the_verdicts_interval_covers_the_truth(rows):
    draws = np.random.default_rng(0).multinomial(rows, [0.12, 0.05, 0.83], 2000)
    rare = np.random.default_rng(1).multinomial(rows // 2, [0.3, 0.1, 0.6], 2000)
    tallies = [[[sum(one), one[0] + one[2], *one[:2]] for one in pair] for pair in zip(draws, rare, strict=True)]
    for kind, classes, truth in (("", 1, 0.07), ("balanced_", 2, (0.07 + 0.2) / 2)):
        found = [verdict([scored(*one[:classes])], "accuracy").gains[f"{kind}accuracy"] for one in tallies]
        covered = [one.low <= truth <= one.high for one in found]
        assert 0.935 < np.mean(covered) < 0.995


def test_no_training_score_passes_for_a_test_score():
    sites = hospitals()
    assert "not scored on unseen rows" in str(simulate(OneShotSGD(), sites, label="label"))
    text = str(simulate(OneShotSGD(), sites, label="label", test=sites["bern"]))
    assert "Training accuracy" in text and "Test accuracy" not in text
