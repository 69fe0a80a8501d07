"""The two ClientApps in clients/."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import FedAvg
from kit.paths import ROOT
from kit.processes import offline
from kit.stock_clients import SITES, WireGrid
from sklearn.datasets import load_digits, load_iris

from dsml_flower.protocol.wire import from_record, to_record
from dsml_flower.strategies import DSVM, OneShotSGD
from dsml_flower.trainers import OvoSVM

pytestmark = pytest.mark.usefixtures("in_a_run")


def grid_of(name):
    return WireGrid(runpy.run_path(str(ROOT / "clients" / name))["app"], SITES[:3])


def test_the_sgd_client_gives_one_model_under_our_strategy_and_under_fedavg():
    ours = OneShotSGD(expected_sites=3).start(grid_of("sgd_client.py"))
    theirs = FedAvg().start(grid_of("sgd_client.py"), ArrayRecord(), num_rounds=1)
    np.testing.assert_allclose(ours.arrays["coef"].numpy(), theirs.arrays["coef"].numpy(), atol=1e-12)
    assert ours.evaluate_metrics_clientapp[1]["accuracy"] > 0.93


def test_the_sgd_client_goes_on_from_the_last_round():
    metrics = OneShotSGD(expected_sites=3, rounds=2).start(grid_of("sgd_client.py")).evaluate_metrics_clientapp
    assert metrics[2]["loss"] < 0.8 * metrics[1]["loss"]


def test_the_svm_clients_model_predicts_and_holds_the_winners_rows():
    result = DSVM(expected_sites=3).start(grid_of("svm_client.py"))
    (X, y), arrays = load_digits(return_X_y=True), from_record(result.arrays)
    assert OvoSVM.from_arrays(arrays).score(X / 16, y) > 0.97
    assert set(map(tuple, arrays["vectors"])) <= set(map(tuple, X[SITES.index(result.winner) :: 3] / 16))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_an_svm_survives_as_arrays_with_its_labels(kernel):
    X, y = load_iris(return_X_y=True)
    fitted = OvoSVM(kernel=kernel).fit(X, np.array(["a", "b", "c"], object)[y])
    arrays = from_record(to_record(fitted.to_arrays()))
    np.testing.assert_array_equal(OvoSVM.from_arrays(arrays).decision_function(X), fitted.decision_function(X))
    assert OvoSVM.from_arrays(arrays).predict(X).tolist() == fitted.predict(X).tolist()
    with pytest.raises(ValueError, match="labels"):
        OvoSVM.from_arrays(arrays | {"labels": arrays["labels"][:2]})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sgd_client.py", "svm_client.py"])
def test_each_client_runs_as_a_script(name, tmp_path):
    pytest.importorskip("ray")
    with offline(tmp_path) as environment:
        command = [sys.executable, ROOT / "clients" / name]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "'accuracy': '9." in done.stdout
