"""`add_torch_handlers`, with a network whose batch normalisation keeps an integer buffer."""

import numpy as np
import pandas as pd
import pytest
from flwr.app import ArrayRecord, ConfigRecord
from flwr.clientapp import ClientApp
from flwr.server.workflow import SecAggPlusWorkflow
from kit.stock_clients import SITES, WireGrid
from scipy import sparse
from sklearn.datasets import make_blobs

from dsml_flower import RunError
from dsml_flower.clients import add_torch_handlers, secure_average_mod
from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import DSVM, OneShotSGD
from dsml_flower.support import cores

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


WHOLE = np.rint(X[:20] * 2).astype(int) + 6
DUMMIES = pd.get_dummies(pd.DataFrame({"dose": X[:20, 0], "ward": np.array(list("abc"))[y[:20]]}))
F = nn.functional


def assert_one_step(data, make, inputs, targets, loss=F.cross_entropy):
    """A site's step on `data` is the one that plain torch takes on tensors of the right types."""
    model = make()
    start = ArrayRecord(model.state_dict())
    grid = grid_of(lambda context: data, make=make, loss=loss, epochs=1, learning_rate=0.1)
    result = OneShotSGD(expected_sites=3).start(grid, start)
    loss(model(inputs), targets).backward()
    for name, weights in model.named_parameters():
        expected = (weights - 0.1 * weights.grad).detach().numpy()
        np.testing.assert_allclose(result.arrays[name].numpy(), expected, atol=50 * np.finfo(expected.dtype).eps)
        assert result.arrays[name].dtype == expected.dtype.name


@pytest.mark.parametrize("real", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "features",
    [
        DUMMIES,
        DUMMIES.to_numpy(),
        DUMMIES.convert_dtypes(),
        WHOLE,
        WHOLE > 6,
        WHOLE.astype(np.uint16)[::-1],
        WHOLE.tolist(),
        torch.tensor(WHOLE),
        torch.tensor(X[:20]),
        X[:20].astype(np.float32),
        sparse.csr_array(X[:20]),
    ],
)
def test_features_take_the_models_type(features, real):
    plain = features.toarray() if sparse.issparse(features) else np.asarray(features)
    inputs = torch.tensor(plain.astype(float), dtype=real)
    assert_one_step((features, y[:20]), lambda: nn.Linear(4, 3, dtype=real), inputs, torch.tensor(y[:20]))


@pytest.mark.parametrize("codes", [WHOLE, WHOLE * 1.0, torch.tensor(WHOLE, dtype=torch.uint8)])
def test_an_embedding_still_gets_indices(codes):
    def make():
        return nn.Sequential(nn.Embedding(20, 2), nn.Flatten(), nn.Linear(8, 3))

    assert_one_step((codes, y[:20]), make, torch.tensor(WHOLE), torch.tensor(y[:20]))


@pytest.mark.parametrize(
    ("labels", "kind", "loss"),
    [
        (y[:20] * 1.0, torch.int64, F.cross_entropy),
        (y[:20] > 0, torch.int64, F.cross_entropy),
        (pd.Series(y[:20], dtype="category"), torch.int64, F.cross_entropy),
        (pd.get_dummies(y[:20]), torch.float64, F.cross_entropy),
        (pd.get_dummies(y[:20]), torch.float64, F.binary_cross_entropy_with_logits),
        (WHOLE[:, :3], torch.float64, F.mse_loss),
    ],
)
def test_labels_take_the_losss_type(labels, kind, loss):
    targets = torch.tensor(np.asarray(labels, float)).to(kind)
    assert_one_step((X[:20], labels), lambda: nn.Linear(4, 3).double(), torch.tensor(X[:20]), targets, loss)


def test_a_datasets_rows_are_converted_too():
    data = torch.utils.data.TensorDataset(torch.tensor(WHOLE), torch.tensor(y[:20], dtype=torch.int32))
    assert_one_step(data, lambda: nn.Linear(4, 3), torch.tensor(WHOLE).float(), torch.tensor(y[:20]))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ((DUMMIES.assign(dose="secret"), y[:20]), "Column 'dose' of X .* does not hold numbers"),
        ((DUMMIES.assign(dose=pd.Timestamp(0)), y[:20]), "Column 'dose' of X .* does not hold numbers"),
        ((X[:20], ["secret"] * 20), "y from load_data does not hold numbers"),
        ((X[:20], y[:19]), "different lengths"),
        ((WHOLE[:, :3], y[:20]), r"does not take .* shape \(3,\)"),
    ],
)
def test_data_that_cannot_be_converted_is_named_without_its_cells(data, words):
    with pytest.raises(RunError, match=words) as caught:
        OneShotSGD(expected_sites=3).start(grid_of(lambda context: data))
    assert "secret" not in str(caught.value)
