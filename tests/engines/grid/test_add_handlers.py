"""Our handlers in somebody else's ClientApp."""

import numpy as np
import pyarrow
import pytest
from flwr.serverapp.strategy import FedAvg
from kit.hospitals import hospitals
from kit.stock_clients import WireGrid, mean_step, stepping_app, zeros

from dsml_flower import RunError, load_model, run_study, simulate
from dsml_flower.clients import Policy, add_handlers
from dsml_flower.methods.catalogue import STRATEGIES
from dsml_flower.strategies import DSVM, EnsembleSVM, NewtonLogistic, OneShotSGD
from dsml_flower.study.settings import Study

pytestmark = pytest.mark.usefixtures("in_a_run")
TABLES = hospitals()


class Partition:
    """What we use of a flwr-datasets partition."""

    def __init__(self, frame):
        self._table = pyarrow.Table.from_pandas(frame)

    def to_pandas(self):
        return self._table.to_pandas()


def grid_of(form=lambda frame: frame, **how):
    app = add_handlers(stepping_app(), lambda context: form(TABLES[context.node_config["site"]]), **how)
    return WireGrid(app, list(TABLES))


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_gives_the_simulated_model_on_a_grid_that_is_not_ours(name):
    strategy, policy = Study(strategy=name).make_method(), Policy(allow_rows=True)
    run = run_study(grid_of(policy=policy), strategy, label="label", expected_sites=3)
    simulated = simulate(strategy, TABLES, label="label", policy=policy)
    np.testing.assert_array_equal(run.model.scores(TABLES["bern"]), simulated.model.scores(TABLES["bern"]))


@pytest.mark.parametrize(
    ("form", "label"),
    [(Partition, "label"), (lambda frame: (frame.drop(columns="label"), frame["label"]), None)],
    ids=["partition", "X and y"],
)
def test_other_forms_give_the_model_of_the_frame(form, label):
    run = run_study(grid_of(form), NewtonLogistic(), label=label, expected_sites=3)
    expected = run_study(grid_of(), NewtonLogistic(), label="label", expected_sites=3)
    np.testing.assert_array_equal(run.model.predict_proba(TABLES["bern"]), expected.model.predict_proba(TABLES["bern"]))


def test_plain_arrays():
    def as_arrays(frame):
        return frame[["age", "dose"]].to_numpy(), frame["label"].to_numpy()

    X, y = as_arrays(TABLES["bern"])
    assert np.mean(run_study(grid_of(as_arrays), OneShotSGD(), expected_sites=3).model.predict(X) == y) > 0.7


def test_the_projects_own_handlers_still_answer(tmp_path):
    grid = grid_of(out=lambda context: tmp_path / context.node_config["site"])
    run = run_study(grid, OneShotSGD(), label="label", expected_sites=3)
    theirs = FedAvg().start(grid, zeros(), num_rounds=1)
    np.testing.assert_allclose(theirs.arrays["w"].numpy(), mean_step(list(TABLES)))
    kept = load_model(tmp_path / "oslo" / "model.npz")
    np.testing.assert_array_equal(kept.predict_proba(TABLES["oslo"]), run.model.predict_proba(TABLES["oslo"]))


def test_by_default_no_row_leaves():
    with pytest.raises(RunError, match="support vectors are training rows"):
        run_study(grid_of(), DSVM(), label="label", expected_sites=3)
    assert run_study(grid_of(), DSVM(row_free=True), label="label", expected_sites=3).report["rows_disclosed"] == 0


def test_an_app_without_our_handlers_is_told_of_them():
    with pytest.raises(RunError, match="add_handlers"):
        run_study(WireGrid(stepping_app()), DSVM(), label="label", expected_sites=4)


@pytest.mark.parametrize(
    ("strategy", "said"),
    [
        (DSVM(rounds=5), ["rounds=5 has no effect"]),
        (DSVM(kernel="linear", gamma=0.1), ["linear kernel has no gamma"]),
        (EnsembleSVM(degree=2, coef0=1), ["rbf kernel has no degree", "rbf kernel has no coef0"]),
        (DSVM(kernel="poly", degree=2, coef0=1, gamma=0.1), []),
    ],
)
def test_a_setting_that_a_study_cannot_use_is_warned_of_once(strategy, said, caplog):
    run = run_study(grid_of(policy=Policy(allow_rows=True)), strategy, label="label", expected_sites=3, holdout=0.3)
    for text in (" ".join(run.report["warnings"]), caplog.text):
        assert (text.count("has no effect"), [words for words in said if words in text]) == (len(said), said)


def test_the_report_says_that_repeated_averages_are_fedavg():
    run = run_study(grid_of(), OneShotSGD(rounds=2), label="label", expected_sites=3)
    assert "is FedAvg" in run.report["notes"][-1]
