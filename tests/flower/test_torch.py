"""`add_torch_handlers`, with a network whose batch normalisation keeps an integer buffer."""

import numpy as np
import pytest
from flower.kit import SITES, WireGrid
from flwr.app import ArrayRecord, ConfigRecord
from flwr.clientapp import ClientApp
from flwr.server.workflow import SecAggPlusWorkflow
from sklearn.datasets import make_blobs

from dsml_flower import RunError
from dsml_flower.clients import add_torch_handlers, secure_average_mod
from dsml_flower.engines.embedded import EmbeddedGrid
from dsml_flower.strategies import DSVM, OneShotSGD
from dsml_flower.trainers import cores

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.usefixtures("in_a_run", "torch_on_one_thread")

X, y = make_blobs(400, 4, centers=3, cluster_std=0.3, center_box=(-2, 2), random_state=0)
PARTS = {"bern": slice(0, 65), "leeds": slice(65, 165), "oslo": slice(165, 400)}  # 2, 3 and 7 batches
COUNTER = "1.num_batches_tracked"


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


def rows_of(context):
    return X[PARTS[context.node_config["site"]]], y[PARTS[context.node_config["site"]]]


def grid_of(load=rows_of, mods=(), make=network, **how):
    return WireGrid(add_torch_handlers(ClientApp(mods=list(mods)), make, load, **{"epochs": 5, **how}), SITES[:3])


def accuracy(arrays):
    model = network().eval()
    model.load_state_dict(arrays.to_torch_state_dict())
    return np.mean(model(torch.tensor(X).float()).argmax(dim=1).numpy() == y)


def trained(grid):
    return {site: one.content["arrays"] for site, one in grid.heard if one.metadata.message_type == "train"}


def test_the_average_of_networks_is_numpys_and_its_counter_stays_whole():
    result = OneShotSGD(expected_sites=3).start(grid := grid_of())
    models, rows = trained(grid), [65, 100, 235]
    for name in result.arrays.keys() - {COUNTER}:
        expected = np.average([models[site][name].numpy() for site in PARTS], axis=0, weights=rows)
        np.testing.assert_allclose(result.arrays[name].numpy(), expected, atol=1e-6)
        assert result.arrays[name].dtype == "float32"
    counter = result.arrays[COUNTER].numpy()
    assert (counter.dtype, counter.shape, counter) == (np.int64, (), round(np.average([10, 15, 35], weights=rows)))
    assert result.evaluate_metrics_clientapp[1]["accuracy"] == pytest.approx(accuracy(result.arrays))
    assert accuracy(result.arrays) > 0.95


@pytest.mark.parametrize("metric", ["accuracy", "loss"])
def test_dsvm_returns_one_sites_network_unchanged(metric):
    result = DSVM(expected_sites=3, metric=metric).start(grid := grid_of())
    assert {name: array.data for name, array in result.arrays.items()} == {
        name: array.data for name, array in trained(grid)[result.winner].items()
    }
    assert accuracy(result.arrays) > 0.95


def test_the_servers_start_and_config_win():
    start = ArrayRecord(network().state_dict())
    config = ConfigRecord({"epochs": 1, "learning-rate": 0.0})
    result = OneShotSGD(expected_sites=3, weighted=False).start(grid_of(), start, train_config=config)
    np.testing.assert_array_equal(result.arrays["0.weight"].numpy(), start["0.weight"].numpy())
    assert result.arrays[COUNTER].numpy() == 4


def test_sites_that_are_sent_no_weights_share_one_start():
    OneShotSGD(expected_sites=3).start(grid := grid_of(learning_rate=0.0))
    assert len({model["0.weight"].data for model in trained(grid).values()}) == 1


def test_dropout_repeats_although_sites_share_a_process():
    def run():
        app = grid_of(make=lambda: nn.Sequential(nn.Dropout(0.3), network()), epochs=2).app
        with cores.using(jobs=3):
            arrays = OneShotSGD(expected_sites=3).start(EmbeddedGrid(app, [{"site": site} for site in PARTS])).arrays
        return arrays["1.0.weight"].data

    assert run() == run()


def test_a_dataset_and_another_loss():
    def load(context):
        features = torch.tensor(rows_of(context)[0]).float()
        return torch.utils.data.TensorDataset(features, features.sum(dim=1, keepdim=True))

    grid = grid_of(load, make=lambda: nn.Linear(4, 1), loss=nn.functional.mse_loss, learning_rate=0.02, epochs=10)
    metrics = OneShotSGD(expected_sites=3).start(grid).evaluate_metrics_clientapp[1]
    assert list(metrics) == ["loss"]
    assert metrics["loss"] < 0.1


def test_a_network_under_secagg():
    plain = OneShotSGD(expected_sites=3).start(grid_of()).arrays
    strategy = OneShotSGD(expected_sites=3, secagg=SecAggPlusWorkflow(3, 2, clipping_range=16.0))
    masked = strategy.start(grid_of(mods=[secure_average_mod])).arrays
    assert list(masked) == list(plain)  # Flower's DP tools and many clients go by position
    for name, array in plain.items():
        np.testing.assert_allclose(masked[name].numpy(), array.numpy(), atol=1e-3, strict=True)


def test_a_site_without_rows_is_named():
    def load(context):
        return (X[:0], y[:0]) if context.node_config["site"] == "bern" else rows_of(context)

    with pytest.raises(RunError, match=r"At site 'bern'.*no rows"):
        OneShotSGD(expected_sites=3).start(grid_of(load))
