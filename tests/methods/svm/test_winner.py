"""DSVM's tied votes, and a winner that does no better than guessing."""

import numpy as np
import pytest
from flwr.clientapp import ClientApp
from kit.hospitals import patients, write_sites
from kit.running import command, study_on
from kit.stock_clients import record, reply
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from dsml_flower import RunError, simulate
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import DSVM, vote


def part(seed, controls, cases):
    rows = patients(1500, seed).dropna().drop(columns="ward")
    by_class = rows.groupby("label").cumcount()
    return rows[by_class < np.where(rows["label"] == "yes", cases, controls)]


def test_a_tie_goes_by_rows_and_not_by_sites():
    # Each model has one vote. The first has the best mean over sites, and the last over rows.
    matrix = [[0, 0.9, 0.5], [0.1, 0, 0.6], [0.65, 0.65, 0]]
    assert (vote(matrix), vote(matrix, rows=[100, 10, 100])) == (0, 2)


@pytest.mark.parametrize("masked", [False, True])
def test_two_sites_tie_and_the_best_model_over_all_rows_wins(masked):
    sites = {"large": part(0, 400, 200), "small": part(1, 12, 14)}
    rows = np.vstack([site[["age", "dose"]] for site in sites.values()])
    X, y = StandardScaler().fit_transform(rows), np.concatenate([site["label"] for site in sites.values()])
    own = {"large": slice(None, 600), "small": slice(600, None)}
    overall = {name: SVC(gamma=0.5).fit(X[at], y[at]).score(X, y) for name, at in own.items()}
    report = simulate(DSVM(), sites, label="label", masked=masked).report
    assert report["winner"] == max(overall, key=overall.get)
    assert report["accuracy_matrix"][0][0] is None


@pytest.mark.parametrize("flags", ["", "--masked", "--row-free", "--cv 3", "--class-weight balanced", "--threshold 0"])
def test_sites_that_each_hold_one_class_get_no_model(tmp_path, flags):
    files = write_sites(tmp_path, {"bern": part(0, 200, 0), "leeds": part(1, 0, 60), "oslo": part(2, 0, 30)})
    out = tmp_path / "out"
    shown = command("fit", *files, "--label", "label", "--strategy", "dsvm", *flags.split(), "--out", out)
    assert shown.status == 1 and "no better than guessing" in shown.err and "--strategy landmark-svm" in shown.err
    assert not out.exists()


def test_a_winner_that_learnt_noise_reaches_no_site(tmp_path):
    sites = {name: part(seed, 150, 50) for seed, name in enumerate(("bern", "leeds", "oslo"))}
    sites = {
        name: rows.assign(label=np.random.default_rng(0).permutation(rows["label"])) for name, rows in sites.items()
    }
    with pytest.raises(RunError, match=r"always naming one class for 75\.0%"):
        study_on(sites, DSVM(C=100, gamma=5), out=tmp_path)
    assert not list(tmp_path.rglob("*.npz"))


def own_clients(accuracies, rows):
    """Site i trains the model [i + 1]. `accuracies[m][i]` is its score of the model [m]."""
    app = ClientApp()

    @app.train()
    def train(message, context):
        site = context.node_config["partition-id"]
        return reply(message, {"num-examples": rows[site]}, record(w=[site + 1]))

    @app.evaluate()
    def evaluate(message, context):
        site, model = context.node_config["partition-id"], message.content["arrays"]["w"].numpy()[0]
        return reply(message, {"num-examples": rows[site], "accuracy": accuracies[model][site]})

    with task_identity():
        grid = EmbeddedGrid(app, [{"partition-id": site} for site in range(len(rows))])
        return DSVM(expected_sites=len(rows)).start(grid, record(w=[0]))


def test_a_tie_among_your_own_clients_counts_each_models_own_rows_too():
    result = own_clients([[0.1, 0.1], [0.9, 0.2], [0.3, 1.0]], rows=[3000, 77])
    assert result.arrays["w"].numpy().tolist() == [1]


def test_a_winner_below_the_untrained_start_is_refused():
    with pytest.raises(RunError, match="worse than guessing"):
        own_clients([[0.7, 0.7], [0.8, 0.3], [0.2, 0.9]], rows=[100, 100])


def rare_outcome(effect):
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 2))
    return X, (random.random(len(X)) < 1 / (1 + np.exp(3.2 - effect * X[:, 0]))).astype(int)


@pytest.mark.parametrize(
    "settings",
    [
        {"probability": True},
        {"probability": True, "masked": True},
        {"threshold": "sensitivity=0.9"},
        {"threshold": -1},
        {"probability": True, "class_weight": "balanced"},
    ],
)
def test_probabilities_or_a_threshold_do_not_excuse_a_winner_without_skill(settings):
    with pytest.raises(RunError, match="no better than guessing"):
        simulate(DSVM(), rare_outcome(0), sites=3, **settings)


def test_a_rare_class_needs_the_weights_that_the_refusal_names():
    X, y = rare_outcome(1.6)
    with pytest.raises(RunError, match='class_weight="balanced"'):  # this winner's AUC on new rows is 0.27
        simulate(DSVM(C=0.01, kernel="linear"), (X, y), sites=3, probability=True)
    run = simulate(DSVM(C=0.01, kernel="linear"), (X, y), sites=3, probability=True, class_weight="balanced")
    risks = run.model.predict_proba(X)[:, 1]
    assert np.mean(risks[y == 1, None] > risks[y == 0]) > 0.8
