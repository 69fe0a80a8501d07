import io

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import hospitals, patients, rare_patients, write_sites
from kit.policies import MASKED_ON_TOTALS
from kit.running import command
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_circles
from sklearn.metrics import log_loss, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from dsml_flower import InputError, RunError, load_model, simulate
from dsml_flower.flower_adapters.stock_dsvm import MeasuredDSVM
from dsml_flower.models.probabilities import coupled
from dsml_flower.strategies import DSVM, CascadeSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD, Regression

GRID = {"C": [0.001, 1, 10], "gamma": [1e-6, 0.1, 1, 1e4]}
pytestmark = pytest.mark.filterwarnings("ignore:Imputed")


@pytest.mark.parametrize(
    ("kind", "grid", "how"),
    [
        (DSVM, {"gamma": [1e-6, 1]}, {}),
        pytest.param(CascadeSVM, GRID, {}, marks=pytest.mark.slow),
        pytest.param(
            LandmarkSVM, {"gamma": [1e-6, 1], "landmarks": [30, 60]}, MASKED_ON_TOTALS, marks=pytest.mark.slow
        ),
        (EnsembleSVM, {"gamma": [1e-6, 1]}, {}),
    ],
)
def test_a_grid_shares_its_trips_and_delivers_the_fit_of_the_good_setting(kind, grid, how):
    rows = make_circles(450, noise=0.15, factor=0.5, random_state=0)
    folds = 5 if grid is GRID else 3
    run = simulate(kind(**grid), rows, sites=3, cv=folds, metric="auc", **how)
    chosen = run.report["tuning"]["chosen"]
    alone = simulate(kind(**chosen), rows, sites=3, **how)
    assert chosen["gamma"] in (0.1, 1) and run.report["validation"]["overall"]["auc"] > 0.95
    # Under a policy, cluster means keep to the folds, so the single setting must be fitted with the same folds.
    same_fit = simulate(kind(**chosen), rows, sites=3, cv=folds, **how) if how else alone
    assert run.model.scores(rows[0]) == pytest.approx(same_fit.model.scores(rows[0]))
    slowest = max(simulate(kind(**chosen), rows, sites=3, cv=5, **how).report["trips"] - 1, alone.report["trips"])
    assert run.report["trips"] <= 2 * slowest + 2


@pytest.mark.slow
def test_on_a_random_outcome_tuning_reports_chance():
    reported, chose = [], []
    for seed in range(5):
        random = np.random.default_rng(seed)
        rows = random.normal(size=(90, 4)), random.permutation(90) % 2
        report = simulate(MeasuredDSVM(C=[1, 100], gamma=[0.03, 0.3, 3]), rows, sites=2, cv=3, metric="auc").report
        reported.append(report["validation"]["overall"]["auc"])
        chose.append(max(one["score"] for one in report["tuning"]["candidates"]))
    assert np.mean(reported) == pytest.approx(0.5, abs=0.04) and np.mean(chose) > np.mean(reported) + 0.02


def test_held_back_rows_choose_nothing(monkeypatch):
    from dsml_flower.tables.rows.splitting import Split

    monkeypatch.setattr(Split, "parts", lambda split, table: np.arange(table.n_rows) % split.part_count)
    sites = hospitals()
    spoilt = {name: rows.assign(label=rows["label"].where(rows.index % 6 > 0, "no")) for name, rows in sites.items()}
    first, second = (
        simulate(NewtonLogistic(C=[1e-4, 0.01, 1]), own, label="label", holdout=0.2, threshold="sensitivity=0.9").report
        for own in (sites, spoilt)
    )
    assert first["tuning"] == second["tuning"]
    assert first["validation"]["overall"]["threshold"] == second["validation"]["overall"]["threshold"]


def test_a_setting_that_cannot_be_fitted_is_passed_over():
    class Fussy(OneShotSGD):
        def train(self, sites):
            if self.learning_rate > 0.5:
                raise RunError("No fit.")
            return super().train(sites)

    run = simulate(Fussy(learning_rate=[1, 0.01], l2=[0, 1e-9]), hospitals(), label="label", metric="log_loss")
    assert run.report["tuning"]["chosen"]["learning_rate"] == 0.01 and "No fit or no score came of" in str(run)
    assert run.report["validation"]["method"] == "nested 5-fold cross-validation"


def test_another_family_is_tuned_by_its_own_error():
    report = simulate(Regression(family="gaussian", C=[1e-6, 10]), hospitals(), formula="age ~ dose + label").report
    assert report["tuning"]["metric"] == "rmse" and report["tuning"]["chosen"] == {"C": 10}


@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b", "c")])
@pytest.mark.parametrize(("strategy", "how"), [(CascadeSVM(), {}), (LandmarkSVM(), MASKED_ON_TOTALS)])
def test_an_svms_probabilities_are_as_good_as_scikit_learns(strategy, how, classes):
    rows, new = (patients(size, size, classes).dropna().drop(columns="ward") for size in (900, 3000))
    model = simulate(strategy, rows, label="label", sites=3, probability=True, **how).model
    peer = make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC())).fit(rows[["age", "dose"]], rows["label"])
    expected = log_loss(new["label"], peer.predict_proba(new[["age", "dose"]]))
    assert log_loss(new["label"], model.predict_proba(new)) < expected + 0.01
    # Under a policy, cluster means keep to the folds, so the plain fit needs the five that the calibration used.
    plain = simulate(strategy, rows, label="label", sites=3, cv=5 if how else None, **how).model
    assert (model.predict(new) == plain.predict(new)).all()


def test_pairs_that_agree_are_coupled_to_the_probabilities_behind_them():
    shares, (first, second) = np.random.default_rng(0).dirichlet(np.ones(5), 20), np.triu_indices(5, 1)
    assert coupled(np.log(shares[:, second] / shares[:, first]), 5) == pytest.approx(shares)


@pytest.mark.parametrize(
    ("strategy", "how"),
    [
        (NewtonLogistic(site_intercepts=True), MASKED_ON_TOTALS),
        (LandmarkSVM(class_weight="balanced"), {}),
        (OneShotSGD(), {"cv": "sites"}),
    ],
)
@pytest.mark.parametrize("measure", ["sensitivity", "specificity"])
@pytest.mark.filterwarnings("ignore:The sites' median")
def test_a_threshold_reaches_what_was_asked_on_new_rows(strategy, how, measure):
    rows, new = rare_patients(1500, 0, 0.15), rare_patients(6000, 1, 0.15)
    run = simulate(
        strategy,
        rows,
        label="label",
        sites=3,
        threshold=f"{measure}=0.9",
        **{"holdout": None if "cv" in how else 0.3} | how,
    )
    found = recall_score(new["label"], run.model.predict(new), pos_label="yes" if measure == "sensitivity" else "no")
    assert found == pytest.approx(0.9, abs=0.06)
    assert run.report["validation"]["overall"][measure] == pytest.approx(0.9, abs=0.1)


@pytest.mark.slow
def test_the_command_keeps_the_threshold_and_its_study_repeats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = write_sites(tmp_path, hospitals())
    flags = "--label label --C 0.1,1 --gamma scale,0.1 --probability --threshold 0.2 --class-weight balanced --cv 3"
    shown = command("fit", *files, *flags.split(), "--out", "out")
    assert shown.status == 0 and "Chosen by AUC among 4 settings" in shown.out
    written = pd.read_csv(io.StringIO(command("predict", "out", files[0], "--scores").out))
    assert ((written["p_yes"] >= 0.2) == (written["prediction"] == "yes")).all() and written["p_yes"].between(
        0.2, 0.5
    ).any()
    assert command("fit", "--study", "out/study.toml", "--out", "again").status == 0
    assert written["score"].to_numpy() == pytest.approx(load_model("again").decision_function(files[0]))


@pytest.mark.parametrize(
    ("strategy", "settings", "named"),
    [
        (DSVM(C=[1, 2]), {"metric": "brier"}, "before it has probabilities"),
        (DSVM(C=[1, 2]), {"metric": "f1"}, "takes one of"),
        (DSVM(C=[1, 2]), {"cv": 2}, "cv=3"),
        (DSVM(C=range(1, 12), gamma=range(1, 11)), {}, "limit is 100"),
        (NewtonLogistic(), {"threshold": 2}, "between 0 and 1"),
        (NewtonLogistic(), {"threshold": "recall=0.9"}, "sensitivity=0.9"),
        (NewtonLogistic(), {"threshold": 0.5, "label": "ward"}, "two classes"),
    ],
)
def test_what_cannot_be_chosen_is_refused(strategy, settings, named):
    with pytest.raises(InputError, match=named):
        simulate(strategy, hospitals(), **{"label": "label"} | settings)


def test_masked_scores_that_crowd_together_still_rank():
    plain, masked = (
        simulate(NewtonLogistic(C=[1e-6, 1]), hospitals(), label="label", metric="auc", cv=3, masked=one).report[
            "tuning"
        ]
        for one in (False, True)
    )
    assert masked["candidates"][0]["score"] == pytest.approx(plain["candidates"][0]["score"], abs=0.005)
